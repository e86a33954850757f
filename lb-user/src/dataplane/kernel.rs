//! Two things that only BPF can tell the controller: the tick count, and when the packets that
//! are under way have finished.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, ArrayOfMaps, MapData},
    programs::{SocketFilter, TestRun, TestRunOptions},
};
use lb_core::time::{Hz, Moment, Now};
use nix::time::ClockId;
use tokio::task::JoinHandle;

use super::program::OBJECT;

const READ_CLOCK: &str = "read_clock";

type Token = Array<MapData, u64>;

pub struct Kernel {
    object: Ebpf,
    clock: Array<MapData, u64>,
    barrier: Mutex<(ArrayOfMaps<MapData, Token>, Token)>,
    hz: Hz,
}

impl Kernel {
    pub fn open() -> Result<Self> {
        Self::load().context("cannot use BPF here; in a container, Turnout needs it privileged")
    }

    fn load() -> Result<Self> {
        // `Ebpf::load` would read the kernel's type information twice.
        let mut object = EbpfLoader::new().load(OBJECT)?;
        let program = object.program_mut(READ_CLOCK).context("no clock in the object")?;
        <&mut SocketFilter>::try_from(program)?.load()?;
        let clock = object.take_map("clock").context("no clock in the object")?.try_into()?;
        let barrier = object.take_map("barrier").context("no barrier in the object")?.try_into()?;
        // The clock's program holds what it needs, and the rest would take megabytes for nothing.
        let unused: Vec<_> = object.maps().map(|(name, _)| name.to_owned()).collect();
        unused.iter().for_each(|name| drop(object.take_map(name)));
        // The coarse clock moves once a tick.
        let tick = Duration::from(ClockId::CLOCK_MONOTONIC_COARSE.res()?);
        let hz = Hz(tick.as_secs_f64().recip().round() as u32);
        let kernel =
            Self { object, clock, barrier: Mutex::new((barrier, Token::create(1, 0)?)), hz };
        kernel.update_barrier()?;
        Ok(kernel)
    }

    pub fn hz(&self) -> Hz {
        self.hz
    }

    pub fn now(&self) -> Result<Now> {
        let program = self.object.program(READ_CLOCK).context("no clock in the object")?;
        let options = TestRunOptions { data_in: Some(&[0; 64]), ..TestRunOptions::new() };
        <&SocketFilter>::try_from(program)?.test_run(options).context("cannot read the clock")?;
        Ok(Now { moment: Moment(self.clock.get(&0, 0)?), hz: self.hz, wall: SystemTime::now() })
    }

    /// Returns when every packet that was in an XDP program at the call has left it.
    pub fn wait_for_packets(&self) {
        // The update allocates nothing, and has worked before. Going on without the wait could
        // send packets astray, while ending here leaves them forwarded.
        self.update_barrier().expect("the barrier worked at the start");
    }

    /// The same wait, which takes tens of milliseconds on some kernels, on another thread.
    pub fn wait_for_packets_aside(self: &Arc<Self>) -> JoinHandle<()> {
        let kernel = self.clone();
        tokio::task::spawn_blocking(move || kernel.wait_for_packets())
    }

    fn update_barrier(&self) -> Result<()> {
        let (barrier, token) = &mut *self.barrier.lock().expect("no panic holds this lock");
        Ok(barrier.set(0, token, 0)?)
    }
}
