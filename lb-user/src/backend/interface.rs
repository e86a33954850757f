//! Finding the interface that the command names.

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use rtnetlink::{
    Handle,
    packet_route::link::{LinkAttribute, LinkLayerType, LinkMessage, Prop},
};

pub struct Interface {
    pub name: String,
    /// `None` once the device has been deleted.
    pub index: Option<u32>,
    is_ethernet: bool,
}

impl Interface {
    /// `name` may be one of the device's alternative names.
    pub async fn find(netlink: &Handle, name: &str) -> Result<Option<Self>> {
        let links = links(netlink).await?;
        Ok(links.iter().find(|link| names(link).any(|known| known == name)).map(Self::from))
    }

    pub async fn require(netlink: &Handle, name: &str) -> Result<Self> {
        if let Some(interface) = Self::find(netlink, name).await? {
            return Ok(interface);
        }
        let known = links(netlink).await?;
        let known = known.iter().map(Self::from).filter(|interface| interface.is_ethernet);
        let known: Vec<_> = known.map(|interface| interface.name).collect();
        bail!(
            "there is no interface {name:?}: give --interface the one on which the balancer's \
             packets arrive (this host has: {})",
            known.join(", ")
        )
    }

    pub fn gone(name: &str) -> Self {
        Self { name: name.into(), index: None, is_ethernet: false }
    }

    pub fn ensure_ethernet(&self) -> Result<()> {
        ensure!(
            self.is_ethernet,
            "{} is not an Ethernet interface: give --interface the one on which the balancer's \
             packets arrive",
            self.name
        );
        Ok(())
    }
}

impl From<&LinkMessage> for Interface {
    fn from(link: &LinkMessage) -> Self {
        Self {
            name: names(link).next().unwrap_or_default().into(),
            index: Some(link.header.index),
            is_ethernet: link.header.link_layer_type == LinkLayerType::Ether,
        }
    }
}

async fn links(netlink: &Handle) -> Result<Vec<LinkMessage>> {
    netlink.link().get().execute().try_collect().await.context("cannot list the interfaces")
}

/// The main name first.
fn names(link: &LinkMessage) -> impl Iterator<Item = &str> {
    let main = link.attributes.iter().filter_map(|attribute| match attribute {
        LinkAttribute::IfName(name) => Some(name.as_str()),
        _ => None,
    });
    let properties = link.attributes.iter().flat_map(|attribute| match attribute {
        LinkAttribute::PropList(properties) => properties.as_slice(),
        _ => &[],
    });
    main.chain(properties.filter_map(|property| match property {
        Prop::AltIfName(name) => Some(name.as_str()),
        _ => None,
    }))
}
