// Views describe elements with `h`, and `patch` changes only what differs from last time. So focus,
// scrolling and selected text survive an update. A string only ever becomes a text node.

const descriptions = new WeakMap(); // by element

/** `h("a.row", {href}, "text")`. Children may be nested in arrays, and falsy ones are left out. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = [...classes, props?.class].filter(Boolean).join(" ");
  return {
    tag,
    props: { ...props, class: className || null },
    children: children.flat(Infinity).filter(Boolean),
  };
}

export function patch(element, description) {
  const before = descriptions.get(element);
  if (before === description) return;
  descriptions.set(element, description);
  for (const name of Object.keys({ ...before?.props, ...description.props })) {
    const value = description.props[name];
    if (value !== before?.props[name]) setProp(element, name, value);
  }
  const followsEnd = description.props["data-growing"] && isAtEnd(element);
  patchChildren(element, description.children);
  if (followsEnd) element.scrollTop = element.scrollHeight;
}

function isAtEnd(element) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 24;
}

function setProp(element, name, value) {
  if (name === "key") return;
  if (name === "grow")
    element.style.flexGrow = value; // the policy forbids a style attribute
  else if (name === "value" || name.startsWith("on")) element[name] = value;
  else if (value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

/** Children with the same identity take each other's place, in order. */
function identity(child) {
  if (!child?.tag) return "text";
  return `${child.tag} ${child.props.key ?? child.props.id ?? child.props.class}`;
}

function patchChildren(parent, children) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) =>
    identity(descriptions.get(node)),
  );
  const nodes = children.map((child) => spare.get(identity(child))?.pop() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, at) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (children[at].tag) patch(node, children[at]);
    else patchText(node, String(children[at]));
  });
}

function create(child) {
  return child.tag ? document.createElement(child.tag) : document.createTextNode("");
}

function patchText(node, text) {
  if (text === node.data) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}
