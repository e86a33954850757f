#![no_std]

pub mod unwrap;
