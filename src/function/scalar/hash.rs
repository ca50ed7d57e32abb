//! The SHA hashes, as strings of lower-case hexadecimal digits. `MD5` is DataFusion's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use datafusion::functions::crypto;
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};
use sha1::{Digest, Sha1};

use super::encoding::{LOWER_HEX_DIGITS, hex_strings, push_hex};
use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::definition::{CallSite, Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Bytes, Integer};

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

fn sha2_type(site: &CallSite) -> Result<DataType> {
    match site.integer_literal(1) {
        Some(224 | 256 | 384 | 512) => Ok(DataType::Utf8View),
        _ => Err(site.invalid("takes the literal 224, 256, 384 or 512 as its length")),
    }
}

fn sha2(call: &KernelCall) -> Result<ArrayRef> {
    let function = match call.integer_arg(1).constant() {
        Some(224) => crypto::sha224(),
        Some(384) => crypto::sha384(),
        Some(512) => crypto::sha512(),
        _ => crypto::sha256(),
    };
    hash_with(call, &function)
}
