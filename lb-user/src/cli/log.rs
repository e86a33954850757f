//! Where the log goes, and in what form.

use std::io::stderr;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use lb_core::text::printable;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// error, warn, info or debug, which logs each dropped packet
    #[arg(long, env = "TURNOUT_LOG", default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
    /// How to write the log
    #[arg(
        long,
        env = "TURNOUT_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    log_format: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    /// Lines for people, on standard error
    Text,
    /// An object on each line, on standard error
    Json,
    /// Straight to journald, with priorities and fields
    Journal,
}

impl Args {
    pub fn plain(log: LevelFilter) -> Self {
        Self { log, log_format: Form::Text }
    }

    pub fn start(self) -> Result<()> {
        let lines = fmt::layer().with_writer(stderr).with_target(false);
        let layer = match self.log_format {
            Form::Text => {
                // The other fields repeat parts of the message, for programs.
                let message = fmt::format::debug_fn(|line, field, value| match field.name() {
                    "message" => line.write_str(&printable(&format!("{value:?}"))),
                    _ => Ok(()),
                });
                let has_colours = AutoStream::choice(&stderr()) != ColorChoice::Never;
                lines.with_ansi(has_colours).fmt_fields(message).boxed()
            }
            Form::Json => lines.json().flatten_event(true).boxed(),
            Form::Journal => tracing_journald::layer()
                .context("cannot reach journald; use --log-format text")?
                .with_priority_mappings(tracing_journald::PriorityMappings {
                    info: tracing_journald::Priority::Informational,
                    debug: tracing_journald::Priority::Debug,
                    ..Default::default()
                })
                .with_field_prefix(None)
                .boxed(),
        };
        let ours = Targets::new()
            .with_target("lb_cluster", self.log)
            .with_target(env!("CARGO_CRATE_NAME"), self.log);
        tracing_subscriber::registry().with(layer).with(ours).init();
        Ok(())
    }
}
