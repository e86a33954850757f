//! A service's `table_size`. Maglev's steps visit every slot only if it is prime.

use lb_common::key::REDIS_SLOTS;

use crate::config::{Result, Scheduler, limits, syntax::Value};

const DEFAULT: u32 = 65_537;

pub(crate) fn read(
    value: Option<Value>,
    scheduler: Scheduler,
    weighted_backends: usize,
) -> Result<u32> {
    let value = match (value, scheduler) {
        (None, Scheduler::Slots) => return Ok(REDIS_SLOTS),
        (None, _) => return Ok(DEFAULT),
        (Some(value), Scheduler::Slots) => {
            let refusal =
                || value.error("does not apply to slots, which has Redis's 16384; remove it");
            return value.integer(REDIS_SLOTS..=REDIS_SLOTS).map_err(|_| refusal());
        }
        (Some(value), _) => value,
    };
    let size = value.integer(2..=limits::TABLE_SIZE)?;
    let least = weighted_backends as u32;
    if size < least {
        return Err(value.error(format!(
            "is too small to give each of {least} backends a slot; write at least {}, and about \
             100 slots a backend for an even spread",
            prime_from(least)
        )));
    }
    if !is_prime(size) {
        let above = prime_from(size);
        return Err(value.error(match (least..size).rev().find(|&n| is_prime(n)) {
            Some(below) => format!("is not a prime; write {below} or {above}"),
            None => format!("is not a prime; write {above}"),
        }));
    }
    Ok(size)
}

fn is_prime(number: u32) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn prime_from(mut number: u32) -> u32 {
    while !is_prime(number) {
        number += 1;
    }
    number
}
