// A sortable table that draws only its first rows. Its order and its length are kept in the link.
//
// A column is {title, cell, key, isText, isMinor}. One with a key can be sorted by, and a minor one is hidden in a
// narrow window.

import {arrowKeys, h} from './dom.js';
import {functionLink} from './names.js';
import {amount, count, shareBar} from './numbers.js';
import {currentState, remember} from './state.js';

const ROWS_AT_ONCE = 200;

export function countColumn(title, key) {
  return {title, key: row => Number(key(row)), cell: row => key(row) !== null && count(key(row))};
}

export function amountColumn(title, metric, key, isExact = () => true) {
  const cell = row => key(row) !== null && amount(key(row), metric, isExact(row));
  return {title, key: row => Number(key(row)), cell};
}

export function shareColumn(key, whole) {
  return {title: 'Share', cell: row => shareBar(key(row), whole), isMinor: true};
}

export function functionColumn(key = row => row, linkFields = {}) {
  return {title: 'Function', key: row => key(row).name, cell: row => functionLink(key(row), linkFields), isText: true};
}

export function moduleColumn(key) {
  const cell = row => h('span.quiet', {title: key(row).path}, key(row).name);
  return {title: 'Module', key: row => key(row).name, cell, isText: true, isMinor: true};
}

export function minor(column) {
  return {...column, isMinor: true};
}

// `order` is a column's title, after a minus sign if it is turned round.
function sorted(rows, columns, order) {
  const column = columns.find(candidate => candidate.key && candidate.title === order.replace(/^-/, ''));
  if (!column) return rows;
  const direction = Boolean(column.isText) === order.startsWith('-') ? -1 : 1;
  const keyed = rows.map(row => [column.key(row), row]);
  return keyed.sort(([a], [b]) => direction * (Number(a > b) - Number(a < b))).map(([, row]) => row);
}

// A view with several tables gives each a `name`, which starts the names of its fields in the link.
export function table(columns, rows, options = {}) {
  const {name = '', order: firstOrder = '', empty = 'None.', isChosen = () => false} = options;
  if (rows.length === 0) return h('p.empty', {}, empty);
  const [orderField, lengthField, scrollField] = ['sort', 'rows', 'scroll'].map(field => name + field);
  const body = h('tbody');
  const more = h('button.more', {onclick: showMore});
  const cellType = column => (column.isText ? 'text' : 'number') + (column.isMinor ? '.minor' : '');
  const askedOrder = currentState()[orderField] || '';
  let order = columns.some(column => column.title === askedOrder.replace(/^-/, '')) ? askedOrder : firstOrder;
  let ordered = rows;

  function showUpTo(length) {
    for (const row of ordered.slice(body.rows.length, length)) {
      body.append(h(isChosen(row) ? 'tr.selected' : 'tr', {},
        columns.map(column => h(`td.${cellType(column)}`, {}, column.cell(row)))));
    }
    more.hidden = body.rows.length === rows.length;
    more.textContent = `Show more (${count(rows.length - body.rows.length)} left)`;
  }

  function showMore() {
    const shown = body.rows.length;
    showUpTo(shown + ROWS_AT_ONCE);
    remember({[lengthField]: body.rows.length});
    (body.rows[shown].querySelector('a') || grid).focus({preventScroll: true});
  }

  function sort(length) {
    ordered = sorted(rows, columns, order);
    columns.forEach((column, i) => {
      const isAscending = Boolean(column.isText) !== order.startsWith('-');
      const direction = isAscending ? 'ascending' : 'descending';
      headings[i].setAttribute('aria-sort', column.title === order.replace(/^-/, '') ? direction : 'none');
    });
    body.replaceChildren();
    showUpTo(length);
  }

  const headings = columns.map(column => {
    const onclick = () => {
      order = order === column.title ? `-${order}` : column.title;
      remember({[orderField]: order, [lengthField]: null});
      sort(ROWS_AT_ONCE);
    };
    const label = column.key ? h('button', {onclick}, column.title) : column.title;
    return h(`th.${cellType(column)}`, {scope: 'col'}, label);
  });
  sort(Number(currentState()[lengthField]) || ROWS_AT_ONCE);
  const grid = arrowKeys(h('table', {}, h('thead', {}, h('tr', {}, headings)), body), 'a');
  return h('.table', {'data-scroll': scrollField}, grid, more);
}
