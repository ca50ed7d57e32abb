//! The SHA hashes, as strings of lower-case hexadecimal digits. `MD5` is DataFusion's.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field};
use datafusion::functions::crypto;
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};
use sha1::{Digest, Sha1};

use super::encoding::{LOWER_HEX_DIGITS, hex_strings, push_hex};
use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::definition::{CallSite, Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Bytes, Integer};

const SHA2_LENGTHS: &str = "a length of 224, 256, 384 or 512";

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("sha1", &[Bytes], STRING, sha1),
    define("sha224", &[Bytes], STRING, |call| hash_with(call, &crypto::sha224())),
    define("sha256", &[Bytes], STRING, |call| hash_with(call, &crypto::sha256())),
    define("sha384", &[Bytes], STRING, |call| hash_with(call, &crypto::sha384())),
    define("sha512", &[Bytes], STRING, |call| hash_with(call, &crypto::sha512())),
    define("sha2", &[Bytes, Integer], Returns::Computed(sha2_type), sha2),
];

fn sha1(call: &KernelCall) -> Result<ArrayRef> {
    let messages = ArgReader::new(call.args[0].as_binary_view());
    call.build_strings(|row, out| {
        push_hex(&Sha1::digest(messages.get(row)?), LOWER_HEX_DIGITS, out);
        Some(())
    })
}

/// Hashes the first argument with one of DataFusion's functions, which return bytes.
fn hash_with(call: &KernelCall, function: &ScalarUDF) -> Result<ArrayRef> {
    let field = |data_type| Arc::new(Field::new("", data_type, true));
    let digests = function.invoke_with_args(ScalarFunctionArgs {
        args: vec![call.column(0)?.into()],
        arg_fields: vec![field(DataType::BinaryView)],
        number_rows: call.rows,
        return_field: field(DataType::Binary),
        config_options: Arc::default(),
    })?;
    hex_strings(call, &digests.into_array(call.rows)?, LOWER_HEX_DIGITS)
}

/// DataFusion's function for the SHA-2 hash of this many bits.
fn sha2_function(bits: i64) -> Option<Arc<ScalarUDF>> {
    match bits {
        224 => Some(crypto::sha224()),
        256 => Some(crypto::sha256()),
        384 => Some(crypto::sha384()),
        512 => Some(crypto::sha512()),
        _ => None,
    }
}

fn sha2_type(site: &CallSite) -> Result<DataType> {
    match site.integer_literal(1) {
        Some(bits) if sha2_function(bits).is_none() => {
            Err(site.invalid(format!("takes {SHA2_LENGTHS}, not {bits}")))
        }
        _ => Ok(DataType::Utf8View),
    }
}

/// `SHA2(message, bits)`. The batch is hashed once for each length that occurs in it.
fn sha2(call: &KernelCall) -> Result<ArrayRef> {
    let lengths = call.integer_arg(1);
    let distinct_lengths: BTreeSet<i64> =
        (0..call.args[1].len()).filter_map(|row| lengths.get(row)).collect();
    let mut results = new_null_array(call.return_type, call.rows);
    for bits in distinct_lengths {
        let function =
            sha2_function(bits).ok_or_else(|| call.error(format!("it takes {SHA2_LENGTHS}, not {bits}")))?;
        let hashes = hash_with(call, &function)?;
        if lengths.constant().is_some() {
            return Ok(hashes);
        }
        let has_length: BooleanArray =
            (0..call.rows).map(|row| Some(lengths.get(row) == Some(bits))).collect();
        results = zip(&has_length, &hashes, &results)?;
    }
    Ok(results)
}
