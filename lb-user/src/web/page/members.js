// The cluster's members, and the peers that flows are shared with.

import { byId, fill, h, noteRow } from "./dom.js";

function row(name, detail, mood, state, trouble) {
  return h("tr",
    h("td.text", name, detail && h("small.faint", detail)),
    h("td.text", h(`span.${mood}`, state), trouble && h("small.faint", trouble)));
}

function memberRows(cluster) {
  const rows = cluster.members.map(({ node, agrees, holds_claims, problem }) => {
    const roles = [node === cluster.node && "this one", node === cluster.leader && "leader", holds_claims && "holds addresses"];
    return row(node, roles.filter(Boolean).join(", "), agrees ? "up" : "down", agrees ? "tables agree" : "tables differ", problem);
  });
  return cluster.connected ? rows : [noteRow("No lease: this is what it last heard"), ...rows];
}

function peerRow({ address, state, reason }) {
  const mood = { synced: "up", copying: "warning", connecting: "warning" }[state] ?? "down";
  return row(address, "shares flows", mood, state.replace("_", " "), reason);
}

export function showMembers({ status: { cluster, sync } }) {
  byId("others").hidden = !cluster && !sync;
  byId("others-title").textContent = cluster ? `Cluster ${cluster.name}` : "Peers";
  const rows = [...(cluster ? memberRows(cluster) : []), ...(sync?.peers ?? []).map(peerRow)];
  fill(byId("members"), rows.length ? rows : [noteRow("None")]);
}
