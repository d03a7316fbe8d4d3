// Elements are built, never parsed from markup, so that symbols and source stay text.

function fill(element, classes, attributes, children) {
  if (classes.length > 0) element.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === '') element.append(child);
  }
  return element;
}

// h('a.name', {href}, 'text'). Children may be nested arrays; null, false and 0 are skipped.
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElement(tag || 'div'), classes, attributes, children);
}

export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), classes, attributes, children);
}

export function card(title, ...children) {
  return h('section.card', {}, h('h2', {}, title), children);
}

export function tile(label, value, detail, tone = 'plain') {
  return h(`.tile.${tone}`, {}, h('.label', {}, label), h('.value', {}, value), h('.detail', {}, detail));
}

export function notes(lines) {
  return h('ul.notes', {}, lines.map(line => h('li', {}, sentence(line))));
}

// tally's messages come without a full stop. They may start with a file's name, so their case stays.
export function sentence(text) {
  return text.endsWith('.') ? text : `${text}.`;
}

// Says that what follows is not quite what was asked for.
export function notice(...children) {
  return h('p.notice', {role: 'note'}, children);
}

export function messagePage(title, ...text) {
  return h('.page', {}, card(title, h('p.empty', {}, text)));
}

// Links of which one is the current choice. `choices` has a [text, href, is current] for each.
export function linkRow(selector, label, choices) {
  return h(`nav${selector}`, {'aria-label': label}, choices.map(([text, href, isCurrent]) =>
    h('a', {href, 'aria-current': isCurrent && 'page', 'data-key': `${label} ${text}`}, text)));
}

export function button(text, label, onclick) {
  return h('button', {onclick, 'aria-label': label, title: label, 'data-key': label}, text);
}

export function factList(facts) {
  return h('dl.facts', {}, facts.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));
}

export function baseName(path) {
  return path.slice(path.lastIndexOf('/') + 1);
}

export function hasModifier(event) {
  return event.ctrlKey || event.metaKey || event.altKey;
}

// Makes a long list one stop of the Tab key; the arrow keys then move among its items.
export function arrowKeys(container, selector) {
  container.tabIndex = 0;
  container.addEventListener('keydown', event => {
    const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (!step || hasModifier(event)) return;
    const items = [...container.querySelectorAll(selector)];
    const from = event.target.closest(selector) || container.querySelector('.selected');
    const next = items[items.indexOf(from) + step];
    if (!next) return;
    event.preventDefault();
    if (!next.matches('a')) next.tabIndex = -1;
    next.focus();
  });
  return container;
}
