// The views of the page, in the order of their tabs.

import {changesView} from './changes.js';
import {PROFILES, runOf, WHOLE_RUN} from './data.js';
import {flameView} from './flame.js';
import {functionView} from './function.js';
import {functionsView} from './functions.js';
import {partsView} from './parts.js';
import {summaryView} from './summary.js';
import {timelineView} from './timeline.js';

function rowsOf(kind) {
  return PROFILES.map(profile => (runOf(profile, WHOLE_RUN, profile.firstMetric).tables[kind] || {rows: []}).rows);
}

function tableView(name, kind, title, isWorthATab = rows => rows.length > 0) {
  return rowsOf(kind).some(isWorthATab) && {name, title, draw: partsView(kind, title)};
}

const hasTasks = rowsOf('thread').flat().some(row => row.kind === 'task');

export const VIEWS = [
  PROFILES.length > 1 && {name: 'changes', title: 'Changes', draw: changesView, isSearchable: true},
  {name: 'summary', title: 'Summary', draw: summaryView},
  {name: 'functions', title: 'Functions', draw: functionsView, isSearchable: true},
  {name: 'flame', title: 'Flame graph', draw: flameView, isSearchable: true},
  PROFILES.some(profile => profile.hasTimeline) &&
    {name: 'timeline', title: 'Timeline', draw: timelineView, isSearchable: true},
  tableView('threads', 'thread', hasTasks ? 'Tasks' : 'Threads',
    rows => rows.length > 1 || rows.some(row => row.stack_bytes)),
  tableView('processes', 'process', 'Processes', rows => rows.length > 1),
  tableView('regions', 'region', 'Regions'),
  tableView('syscalls', 'syscall', 'System calls'),
  {name: 'function', draw: functionView},
].filter(Boolean);

export function viewOf(state) {
  return VIEWS.find(view => view.name === state.view) || VIEWS[0];
}
