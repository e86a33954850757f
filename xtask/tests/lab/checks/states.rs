//! Traffic follows what the checks say.

use anyhow::Result;
use xtask::lab::{Turnout, WEB_ROOT};

use super::{FAST, expect};
use crate::farm::{Farm, WEB, web_config};

#[test]
fn traffic_follows_all_sixteen_states_of_four_backends() -> Result<()> {
    let farm = Farm::new(4)?;
    let check = format!("check = {{ type = 'http', path = '/files/up', rise = 1, {FAST} }}");
    let turnout = Turnout::started(&farm.balancer, &(web_config(&farm.backends) + &check))?;
    let page = format!("{WEB_ROOT}/files/up");
    for state in 0..16 {
        let is_up = |index: usize| state >> index & 1 == 1;
        let mut expected = Vec::new();
        for (index, backend) in farm.backends.iter().enumerate() {
            match is_up(index) {
                true => backend.write(&page, "")?,
                false => drop(backend.run(&format!("rm -f {page}"))?),
            }
            // With all down, all are tried.
            expected.extend((is_up(index) || state == 0).then(|| backend.name.clone()));
        }
        for (index, backend) in farm.backends.iter().enumerate() {
            expect(&turnout, "web", &backend.name, if is_up(index) { "up" } else { "status 404" })?;
        }
        assert_eq!(farm.answering(WEB)?, expected, "{state:04b}");
    }
    Ok(())
}
