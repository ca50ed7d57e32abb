//! The two inputs of a join, as an index into a `[left, right]` array.

use std::ops::{Index, IndexMut};

/// One of a join's two inputs. It indexes any `[T; 2]` that holds a value for the left input and then one for the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputSide {
    Left,
    Right,
}

impl InputSide {
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// The number of this input among the inputs of the join's step.
    pub fn input_number(self) -> usize {
        self as usize
    }

    /// Orders the value of this side and the value of the other side as `[left, right]`.
    pub fn left_and_right<T>(self, own: T, other: T) -> [T; 2] {
        match self {
            Self::Left => [own, other],
            Self::Right => [other, own],
        }
    }

    /// Orders a `[left, right]` array as the value of this side, then the value of the other side.
    pub fn own_and_other<T>(self, [left, right]: [T; 2]) -> [T; 2] {
        self.left_and_right(left, right)
    }
}

/// Converts the number of a step's input: input 0 is the left one.
impl From<usize> for InputSide {
    fn from(input_number: usize) -> Self {
        if input_number == 0 { Self::Left } else { Self::Right }
    }
}

impl<T> Index<InputSide> for [T; 2] {
    type Output = T;

    fn index(&self, side: InputSide) -> &T {
        &self.as_slice()[side.input_number()]
    }
}

impl<T> IndexMut<InputSide> for [T; 2] {
    fn index_mut(&mut self, side: InputSide) -> &mut T {
        &mut self.as_mut_slice()[side.input_number()]
    }
}
