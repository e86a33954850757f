//! Many members in this process. Each runs the code that a balancer does, and only its checks and
//! its tables are stood in for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lb_cluster::{Account, Client, Member};
use lb_core::{
    cluster::{BackendId, Bulletin, Ledger, Opinion, ServiceSurvey, Sighting, Survey},
    config::{self, ClusterConfig, ServiceConfig, SharedFiles},
    table::Portion,
};
use tokio::{
    select,
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};
use xtask::lab::{Etcd, Lab};

use super::meter::Meter;
use crate::median;

const MEMBERS: usize = 100;
const SERVICES: usize = 100;
const BACKENDS: usize = 10_000;
const IDLE: Duration = Duration::from_secs(10);
/// For the writes that follow an agreement to end.
const SETTLE: Duration = Duration::from_millis(500);
/// Checks that are a second apart see a failure at any time within that second.
const WAVES: usize = 10;
const WAVE: Duration = Duration::from_millis(100);

/// What one member has in force.
#[derive(Clone, Default, PartialEq)]
struct Table {
    services: Option<u64>,
    up: usize,
    is_dead: bool,
    leader: Option<Arc<str>>,
}

struct Crowd {
    services: Vec<Arc<ServiceConfig>>,
    checks: watch::Sender<Arc<Survey>>,
    tables: watch::Sender<Vec<Table>>,
    engines: Vec<JoinHandle<()>>,
}

pub fn run() -> Result<()> {
    let lab = Lab::new(0)?;
    let servers = (1..=3).map(|nth| lab.add_near(&format!("etcd-{nth}"), 30 + nth));
    let etcd = Etcd::start(&servers.collect::<Result<Vec<_>>>()?)?;
    let file = config::parse(&format!("interface = 'none'\n{}", etcd.table()))?;
    let config = file.cluster.context("the file has no cluster")?;
    println!("{MEMBERS} members, {BACKENDS} backends, 3 servers of etcd:");
    let meter = Meter::start(&etcd, &lab.balancer)?;
    lab.balancer.enter(|| tokio::runtime::Runtime::new()?.block_on(measure(&config, meter)))
}

async fn measure(config: &ClusterConfig, mut meter: Meter<'_>) -> Result<()> {
    let client = Client::connect(config).await?;
    let (files, services) = services("")?;
    lb_cluster::publish(&client, &files, &services, false).await?;
    let mut crowd = Crowd::start(config, services);
    let agreed = crowd.until(|table| table.up == BACKENDS && table.services.is_some()).await?;
    meter.row("  all start at once", Some(agreed), 1.0)?;

    let started = Instant::now();
    sleep(IDLE).await;
    meter.row("  idle, each second", None, started.elapsed().as_secs_f64())?;

    let mut times = Vec::new();
    for failed in [1, 0].into_iter().cycle().take(10) {
        crowd.fail(failed);
        times.push(crowd.until(|table| table.up == BACKENDS - failed).await?);
    }
    meter.row("  one backend fails or returns", Some(median(times)), 10.0)?;

    for (what, from, to) in
        [("1,000 fail", 0, 1_000), ("the rest fail", 1_000, BACKENDS), ("all return", BACKENDS, 0)]
    {
        for wave in 1..=WAVES {
            sleep(WAVE).await;
            crowd.fail((from * (WAVES - wave) + to * wave) / WAVES);
        }
        let agreed = crowd.until(|table| table.up == BACKENDS - to).await?;
        meter.row(&format!("  {what}, over a second"), Some(agreed), 1.0)?;
    }

    let ((files, services), started) = (self::services("down_grace = '5s'")?, Instant::now());
    let (digest, _) = lb_cluster::publish(&client, &files, &services, false).await?;
    let agreed = started.elapsed() + crowd.until(|table| table.services == Some(digest)).await?;
    meter.row("  apply, until all have read it", Some(agreed), 1.0)?;

    let old = crowd.kill_leader()?;
    let agreed =
        crowd.until(|table| table.is_dead || table.leader.is_some() && table.leader != old).await?;
    meter.row("  the leader dies, until another leads", Some(agreed), 1.0)
}

fn services(keys: &str) -> Result<(SharedFiles, Vec<Arc<ServiceConfig>>)> {
    let service = |nth: usize| {
        let backends =
            Vec::from_iter((1..=BACKENDS / SERVICES).map(|host| format!("10.9.{nth}.{host}")));
        format!(
            "[service.s{nth}]\nlisten = '192.0.2.{nth}:80'\nforward = 'ipip'\nbackends = {backends:?}\n{keys}\n"
        )
    };
    let files = SharedFiles::of_text(&String::from_iter((1..=SERVICES).map(service)));
    let services = files.services()?;
    Ok((files, services))
}

impl Crowd {
    fn start(config: &ClusterConfig, services: Vec<Arc<ServiceConfig>>) -> Self {
        let (checks, tables) =
            (Default::default(), watch::Sender::new(vec![Table::default(); MEMBERS]));
        let mut crowd = Self { services, checks, tables, engines: Vec::new() };
        crowd.fail(0);
        for nth in 0..MEMBERS {
            let member = Member::start(config.clone().into(), nth.to_string(), nth as u64, None);
            crowd.engines.push(tokio::spawn(engine(
                nth,
                member,
                crowd.checks.subscribe(),
                crowd.tables.clone(),
            )));
        }
        crowd
    }

    /// From now on every member finds this many backends down, spread over the services.
    fn fail(&self, count: usize) {
        let down = Opinion::Down("tcp port 80: no answer within 1s".into());
        let services = self.services.iter().enumerate().map(|(nth, config)| {
            let backends = config.backends.iter().enumerate().map(|(place, backend)| Sighting {
                id: BackendId::of(&config.name, backend.endpoint()),
                opinion: if place * SERVICES + nth < count { down.clone() } else { Opinion::Up },
                load: Portion::WHOLE,
                is_drained: false,
            });
            Arc::new(ServiceSurvey {
                config: config.clone(),
                backends: backends.collect(),
                table_digest: 0,
            })
        });
        self.checks
            .send_replace(Arc::new(Survey { services: services.collect(), ..Survey::default() }));
    }

    /// Returns its name.
    fn kill_leader(&mut self) -> Result<Option<Arc<str>>> {
        let leader = self.tables.borrow()[0].leader.clone();
        let nth: usize = leader.as_deref().context("there is no leader")?.parse()?;
        self.engines[nth].abort();
        self.tables.send_modify(|tables| tables[nth].is_dead = true);
        Ok(leader)
    }

    /// How long it takes until every member's table passes `test`.
    async fn until(&self, test: impl Fn(&Table) -> bool) -> Result<Duration> {
        let (started, mut tables) = (Instant::now(), self.tables.subscribe());
        let agreed = tables.wait_for(|tables| tables.iter().all(&test));
        drop(timeout(Duration::from_secs(120), agreed).await.context("they never agreed")??);
        let elapsed = started.elapsed();
        sleep(SETTLE).await;
        Ok(elapsed)
    }
}

async fn engine(
    nth: usize,
    member: Member,
    mut checks: watch::Receiver<Arc<Survey>>,
    tables: watch::Sender<Vec<Table>>,
) {
    let mut news = member.subscribe();
    let mut counted: Option<(Ledger, usize)> = None;
    loop {
        let (survey, outlook) =
            (checks.borrow_and_update().clone(), news.borrow_and_update().clone());
        let mut table =
            Table { services: outlook.services.as_ref().map(|it| it.digest), ..Table::default() };
        if let Some(ledger) = outlook.current(Instant::now().into()) {
            // All share this machine, so each does as little as it can.
            counted.take_if(|(known, _)| !known.shares_rulings_with(ledger));
            let count = || {
                let rulings = survey.sightings().filter_map(|backend| ledger.ruling(backend.id));
                (ledger.clone(), rulings.filter(|ruling| ruling.health.is_up()).count())
            };
            table.up = counted.get_or_insert_with(count).1;
            table.leader = ledger.leader.as_ref().map(|leader| leader.value.clone());
            member.confirm(&outlook);
        }
        let bulletin =
            Bulletin { services: table.services, tables: table.up as u64, ..Bulletin::default() };
        member.give(Account { survey, bulletin, sync: None });
        tables
            .send_if_modified(|tables| std::mem::replace(&mut tables[nth], table.clone()) != table);
        select! {
            _ = news.changed() => {}
            Ok(()) = checks.changed() => {}
        }
    }
}
