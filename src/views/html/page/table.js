// A sortable table that draws only its first rows. A column is {title, cell, key, isText}.

import {arrowKeys, h} from './dom.js';
import {count, markedCount, shareBar} from './numbers.js';
import {functionLink} from './state.js';

const ROWS_AT_ONCE = 200;

export function countColumn(title, key, isExact = () => true) {
  return {title, key: row => Number(key(row)), cell: row => markedCount(key(row), isExact(row))};
}

export function shareColumn(key, whole) {
  return {title: 'Share', cell: row => shareBar(key(row), whole)};
}

export function functionColumn(run, key = row => row) {
  return {title: 'Function', key: row => key(row).name, cell: row => functionLink(run, key(row)), isText: true};
}

export function moduleColumn(key) {
  const cell = row => h('span.quiet', {title: key(row).path}, key(row).name);
  return {title: 'Module', key: row => key(row).name, cell, isText: true};
}

// `order` is a column's title, after a minus sign if it is turned round.
function sorted(rows, columns, order) {
  const column = columns.find(candidate => candidate.key && candidate.title === order.replace(/^-/, ''));
  if (!column) return rows;
  const direction = Boolean(column.isText) === order.startsWith('-') ? -1 : 1;
  const keyed = rows.map(row => [column.key(row), row]);
  return keyed.sort(([a], [b]) => direction * (Number(a > b) - Number(a < b))).map(([, row]) => row);
}

export function table(columns, rows, {order = '', onSort = () => {}, empty = 'None.'} = {}) {
  if (rows.length === 0) return h('p.empty', {}, empty);
  const body = h('tbody');
  const more = h('button.more', {onclick: showMore});
  const cellType = column => (column.isText ? 'text' : 'number');
  let ordered = rows;

  function showMore() {
    for (const row of ordered.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      body.append(h('tr', {}, columns.map(column => h(`td.${cellType(column)}`, {}, column.cell(row)))));
    }
    more.hidden = body.rows.length === rows.length;
    more.textContent = `Show more (${count(rows.length - body.rows.length)} left)`;
  }

  function sort() {
    ordered = sorted(rows, columns, order);
    columns.forEach((column, i) => {
      const isAscending = Boolean(column.isText) !== order.startsWith('-');
      const direction = isAscending ? 'ascending' : 'descending';
      headings[i].setAttribute('aria-sort', column.title === order.replace(/^-/, '') ? direction : 'none');
    });
    body.replaceChildren();
    showMore();
  }

  const headings = columns.map(column => {
    const onclick = () => {
      order = order === column.title ? `-${order}` : column.title;
      onSort(order);
      sort();
    };
    const label = column.key ? h('button', {onclick}, column.title) : column.title;
    return h(`th.${cellType(column)}`, {scope: 'col'}, label);
  });
  sort();
  return h('.table', {}, arrowKeys(h('table', {}, h('thead', {}, h('tr', {}, headings)), body), 'a'), more);
}
