//! A service's `sentinel`, which stands in place of its `backends`.

use std::sync::Arc;

use crate::config::{
    At, BackendConfig, Check, CheckKind, Forward, Listen, Protocol, Question, RedisCheck,
    RedisRole, Result, SentinelGroup,
    check::{self, redis},
    password,
    syntax::{Table, Value, address, vocabulary},
};

const EXAMPLE: &str = "{ nodes = [\"10.0.0.21\", ...], master = \"NAME\", role = \"primary\" }";
const NODE: &str = "an address such as \"10.0.0.21:26379\"";
const SENTINEL_PORT: u16 = 26379;
const REDIS_PORT: u16 = 6379;
const MOST_NODES: usize = 64;

pub(crate) struct Sentinel {
    pub role: RedisRole,
    group: Arc<SentinelGroup>,
    pub template: At<BackendConfig>,
}

pub(crate) fn read(
    service: Table,
    forward: Forward,
    listens: &[At<Listen>],
) -> Result<Option<Sentinel>> {
    let Some(value) = service.get("sentinel") else { return Ok(None) };
    let table = value.as_table().ok_or_else(|| value.wrong_type(EXAMPLE))?;
    table.allow_only(&vocabulary::SENTINEL)?;
    if let Some(backends) = service.get("backends") {
        return Err(backends.error("cannot stand beside sentinel, which finds them; remove one"));
    }
    if listens
        .iter()
        .any(|listen| listen.protocol != Protocol::Tcp || listen.ports() == Listen::ALL_PORTS)
    {
        return Err(value
            .error("finds Redis servers, which take TCP on one port; listen on such ports alone"));
    }
    let list = table.require("nodes", "sentinel", "[\"10.0.0.21:26379\", ...]")?;
    let mut nodes = Vec::new();
    for item in list.nonempty_items("list every sentinel")? {
        let (host, port) = address::host_and_port(item, NODE, |text| {
            address::unicast_or_loopback(item, text, NODE)
        })?;
        let node = (host.to_string(), port.unwrap_or(SENTINEL_PORT));
        if nodes.contains(&node) {
            return Err(item.error("is listed twice, and would vote twice; remove one"));
        } else if nodes.len() == MOST_NODES {
            return Err(
                list.error(format!("is over the limit of {MOST_NODES} sentinels; remove some"))
            );
        }
        nodes.push(node);
    }
    let master = table.require("master", "sentinel", "\"NAME\", as in `sentinel monitor`")?;
    let password = |key| table.get(key).map(password::read_path).transpose();
    let group = Arc::new(SentinelGroup {
        nodes,
        master: master.nonempty_text("the name that the sentinels monitor")?.to_owned(),
        password_file: password("password_file")?,
        sentinel_password_file: password("sentinel_password_file")?,
    });
    let role =
        redis::read_role(table.require("role", "sentinel", "\"primary\" or \"replica\"")?)?;
    // The port only tells checks to follow each backend's own.
    let port = forward.is_nat().then_some(REDIS_PORT);
    let template = BackendConfig::to_be_found(Question::Sentinel(group.clone(), role), port);
    Ok(Some(Sentinel { role, group, template: value.locate(template) }))
}

impl Sentinel {
    /// The sentinels may be slow to notice that a server has lost its role, so some check must.
    pub fn checks(&self, written: Option<Value>, targets: check::Targets) -> Result<Arc<[Check]>> {
        let port = self.template.port.unwrap_or(targets.listens[0].first_port);
        let (role, password_file) = (Some(self.role), self.group.password_file.clone());
        let read = written.map(|list| check::read_all(list, targets)).transpose()?;
        let mut checks = read.unwrap_or_default().to_vec();
        let mut has_one = false;
        for check in &mut checks {
            if let CheckKind::Redis(redis) = &mut check.kind {
                if let Some(list) = written.filter(|_| redis.role.is_some_and(|it| it != self.role))
                {
                    return Err(
                        list.error("asks for another role than sentinel does; remove its role")
                    );
                }
                redis.role = role;
                redis.password_file = redis.password_file.take().or(password_file.clone());
                has_one = true;
            }
        }
        let implied = RedisCheck { port, role, password_file, ..RedisCheck::default() };
        checks.extend((!has_one).then(|| targets.default_check(CheckKind::Redis(implied))));
        Ok(checks.into())
    }
}
