// Building elements. Strings only ever become text nodes, so no name is taken for markup.

export const byId = (id) => document.getElementById(id);

// `h("td.number", child, ...)`. Children that are false or null are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

// Keeps the nodes that have not changed, and with them selected text and focus.
export function fill(parent, nodes) {
  const old = [...parent.childNodes];
  nodes.forEach((node, index) => {
    if (!old[index]) parent.append(node);
    else if (!old[index].isEqualNode(node)) old[index].replaceWith(node);
  });
  old.slice(nodes.length).forEach((node) => node.remove());
}

export function noteRow(text) {
  return h("tr", Object.assign(h("td.faint", text), { colSpan: 9 }));
}
