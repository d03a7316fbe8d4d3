// One function: its code, its graph, its callers and callees, and its facts.

import {callsTab} from './calls.js';
import {sidesOf} from './changes.js';
import {codePanes} from './code.js';
import {hostsOf} from './data.js';
import {card, factList, h, linkRow, messagePage, notes, notice} from './dom.js';
import {flowGraph} from './graph.js';
import {readCode} from './listing.js';
import {nameParts, splitName} from './names.js';
import {amount, count, difference, growth, share, signed, toneOf} from './numbers.js';
import {returnLink, viewLink} from './state.js';

const TABS = [['Code', undefined], ['Control flow', 'graph'], ['Callers and callees', 'calls'], ['Facts', 'facts']];

// One word for a shell, which matches just this text as a glob.
function literalGlob(text) {
  const glob = text.replace(/[*?[\\]/g, '\\$&');
  return /^[\w./+@:=,-]+$/.test(glob) ? glob : `'${glob.replace(/'/g, "'\\''")}'`;
}

function missingCode(run, fn, code) {
  const title = 'The page does not hold the code of this function';
  if (fn.module.problem) return card(title, notes([fn.module.problem]));
  const region = run.part.kind === 'region' ? ` --region ${literalGlob(run.part.label)}` : '';
  const choice = `--module ${literalGlob(fn.module.path)} --function ${fn.address || literalGlob(fn.name)}`;
  const command = `${run.profile.annotateCommand}${region} ${choice}`;
  const reasons = code ? [code.problem] : run.profile.leftOut.filter(line => line.includes(' code'));
  return card(title, notes(reasons), h('p.empty', {}, 'This command shows it:'), h('pre', {tabindex: 0}, command));
}

// The code may have other counts than the rest of the page.
function substitutions(run, code) {
  const reason = run.part.kind === 'region' ? 'the page does not hold this code for the region' :
    `a ${run.part.kind}'s counts are kept only for whole functions`;
  return [
    code.part !== run.part && notice(`The counts below are those of the whole run, because ${reason}.`),
    code.metric && code.metric !== run.metric &&
      notice(`The counts below are instructions, because ${run.metric.name} is known only for whole functions.`),
  ];
}

// Links to the code of the functions into which this one was inlined. `shown` is the one that is on the page.
function hostLinks(fn, hosts, shown) {
  const link = host => h('a.name', {
    href: viewLink('function', {fn: fn.index, host: host.fn.index, at: host.hottest}),
    title: host.fn.name,
  }, nameParts(host.fn.brief));
  const item = host => [host === shown ? h('b.name', {}, nameParts(host.fn.brief)) : link(host),
    h('span.quiet', {title: 'What it ran there, in the whole run'}, ` (${count(host.instructions)} instructions)`)];
  return h('p.hosts', {},
    fn.isOnlyInlined ? 'It was inlined into ' : 'It was also inlined into ',
    hosts.map((host, i) => [i > 0 && ', ', item(host)]),
    '.', shown && ' The code below is that of the one in bold.');
}

function functionTab(run, fn, state) {
  if (state.tab === 'calls') return callsTab(run, fn, state);
  const hosts = hostsOf(run.profile, fn);
  const host = hosts.find(other => `${other.fn.index}` === state.host) || (fn.isOnlyInlined && hosts[0]);
  const start = host && !state.line && !state.at ? {at: host.hottest} : {};
  const place = {...state, ...start, inlined: host && splitName(fn.brief).own};
  const owner = host ? run.functionAt(host.fn.index) : fn;
  return [hosts.length > 0 && hostLinks(fn, hosts, host), codeTab(run, owner, place)];
}

function codeTab(run, fn, state) {
  const code = readCode(run, fn);
  if (!code || code.problem) return h('.stack', {}, missingCode(run, fn, code), callsTab(run, fn, state));
  const body = () => {
    if (code.text) return card('Blocks of LLVM IR', h('pre', {}, code.text.join('\n')));
    if (state.tab === 'facts') return card('Frame and statistics', factList(code.facts));
    return state.tab === 'graph' ? flowGraph(fn, code, state) : codePanes(run, fn, code, state);
  };
  return [substitutions(run, code), body()];
}

function figure(value, label, tone = 'plain') {
  return h('.figure', {}, h(`b.${tone}`, {}, value), h('span.quiet', {}, label));
}

function figures(run, fn) {
  if (fn.isUnknown) return figure('', 'Too light here for the page to hold its figures');
  const sides = sidesOf(run, fn);
  const change = sides && difference(...sides);
  return [
    sides && figure(signed(change, run.metric), `old to new, ${growth(...sides)}`, toneOf(change)),
    figure(amount(fn.self, run.metric, fn.isSelfExact), `${run.metric.name}, ${share(fn.self, run.total)}`),
    run.hasStacks &&
      figure(amount(fn.inclusive, run.metric, fn.isExact), `inclusive, ${share(fn.inclusive, run.total)}`),
    run.metric.name !== 'calls' && !fn.isOnlyInlined && figure(count(fn.calls), fn.calls === 1 ? 'call' : 'calls'),
  ];
}

export function functionView(run, state) {
  const fn = run.functionAt(Number(state.fn));
  if (!fn || fn.isPlaceholder) return messagePage('No such function', 'This link belongs to another page.');
  const isModuleInexact = run.modules.some(module => module.index === fn.module.index && !module.isExact);
  const tabs = TABS.map(([title, tab]) => [title, returnLink('function', {fn: fn.index, tab}), tab === state.tab]);
  return h('.workspace', {},
    h('.heading', {},
      h('.identity', {}, h('h1.name', {title: fn.name}, nameParts(fn.brief)),
        h('span.quiet', {title: fn.module.path}, fn.module.name, fn.isOnlyInlined ? ', inlined' : ` at ${fn.address}`),
        isModuleInexact && h('a.badge', {href: viewLink('summary')}, 'module not exact')),
      h('.figures', {}, figures(run, fn))),
    linkRow('.tabs', 'Views of the function', tabs),
    h('.content', {'data-scroll': 'content'}, functionTab(run, fn, state)));
}
