//! The names of Rust types in plans and fingerprints.

use std::any::type_name;

use super::fold::Windowed;

/// The path of [`Windowed`] in checkpoint format 1.
const STORED_WINDOWED_PATH: &str = "sakia::operator::custom::fold::Windowed";

/// The name of `T` as plans show it and as the fingerprint of a source stores it.
///
/// `std::any::type_name` includes private module paths. [`Windowed`] is the only element type that this crate
/// defines, so its path is pinned here: moving the type must not stop a job from resuming.
pub fn stable_type_name<T>() -> String {
    let windowed = type_name::<Windowed<(), ()>>();
    let windowed_path = windowed.trim_end_matches("<(), ()>");
    type_name::<T>().replace(windowed_path, STORED_WINDOWED_PATH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windowed_keeps_its_format_1_path() {
        assert_eq!(
            stable_type_name::<(u8, Windowed<u8, i64>)>(),
            "(u8, sakia::operator::custom::fold::Windowed<u8, i64>)"
        );
    }
}
