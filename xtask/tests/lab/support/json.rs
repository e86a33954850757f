//! Reading what commands print with `--json`.

use anyhow::{Context, Result};
use serde_json::Value;

pub fn number(value: &Value) -> Result<u64> {
    value.as_u64().with_context(|| format!("{value} is no count"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
