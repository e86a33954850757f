//! A service's `quic_lb`, and its backends' `id`.

use lb_common::quic::LONGEST_ID;

use crate::config::{
    At, Listen, Protocol, Result,
    syntax::{Value, vocabulary},
};

const EXAMPLE: &str = "{ id_length = 3 }";

pub(crate) fn read_id_length(value: Value, listens: &[At<Listen>]) -> Result<u8> {
    let table = value.as_table().ok_or_else(|| value.wrong_type(EXAMPLE))?;
    table.allow_only(&vocabulary::QUIC_LB)?;
    if listens.iter().all(|listen| listen.protocol != Protocol::Udp) {
        return Err(value.error("needs a UDP listen, as QUIC has; add one that ends in /udp"));
    }
    table.require("id_length", "quic_lb", "3")?.integer(1..=LONGEST_ID as u8)
}

pub(crate) fn read_id(backend: Value, length: Option<u8>) -> Result<Option<u128>> {
    match (backend.as_table().and_then(|table| table.get("id")), length) {
        (None, None) => Ok(None),
        (Some(id), Some(length)) => id_of_length(id, length).map(Some),
        (Some(id), None) => {
            Err(id.error(format!("has no use alone; add quic_lb = {EXAMPLE} to the service")))
        }
        (None, Some(_)) => Err(backend.error(
            "has no id, which quic_lb needs; write { address = \"...\", id = 0x0a0b0c }, with the \
             server ID that it puts in its connection IDs",
        )),
    }
}

/// A number, or in quotes the bytes in hexadecimal.
fn id_of_length(value: Value, length: u8) -> Result<u128> {
    let largest = (1 << (8 * u32::from(length))) - 1;
    let Some(text) = value.as_str().map(|text| text.trim().to_lowercase()) else {
        return value.integer(0..=largest);
    };
    let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
    match (u128::from_str_radix(&digits, 16), text.parse::<u128>()) {
        (Ok(hexadecimal), Ok(decimal)) if hexadecimal != decimal => Err(value.error(format!(
            "may be decimal or hexadecimal; write {decimal} or 0x{text}, unquoted"
        ))),
        (Ok(id), _) if id <= largest => Ok(id),
        _ => Err(value.error(format!(
            "does not fit id_length = {length}; write a number from 0 to {largest:#x}"
        ))),
    }
}
