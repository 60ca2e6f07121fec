"use strict";
const PAGE_SIZE = 12;
const $ = (id) => document.getElementById(id);
const index = JSON.parse($("index").textContent);
const episodes = index.episodes.map(([cell, goal, reason, outcome, reward, turns], position) => (
  { cell, goal, reason, outcome, reward, turns, position }
));
const goalTexts = index.goals.map((goal) => goal.join(" ").toLowerCase());
let matches = episodes;
let pageStart = 0;
let selectedEpisode = null;

// Traces are stored in compressed chunks, and only the requested chunk is decompressed.
async function loadTrace(episode) {
  const encoded = $("chunk" + Math.floor(episode.position / index.chunk)).textContent;
  const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[episode.position % index.chunk];
}

function togglePages() {
  for (const page of $("reader").querySelectorAll("details")) page.open = $("pages").checked;
}

async function showTrace(pane, episode) {
  pane.requestedEpisode = episode;
  const html = episode ? await loadTrace(episode) : "";
  if (pane.requestedEpisode !== episode) return;
  pane.innerHTML = html; // rendered and escaped by the template that writes the other pages' traces
  togglePages();
}

function showCounterpart() {
  const other = $("counterpart").value ? episodes[$("counterpart").value] : null;
  const [leftView, rightView] = [selectedEpisode, other ?? selectedEpisode].map((episode) => index.cells[episode.cell].view);
  $("mismatch").hidden = leftView === rightView;
  $("mismatch").textContent = `These cells saw different views: ${leftView} and ${rightView}.`;
  showTrace($("right"), other);
}

function selectEpisode(episode) {
  const previousCell = episodes[$("counterpart").value]?.cell;
  const others = episodes.filter((other) => other.goal === episode.goal && other !== episode);
  selectedEpisode = episode;
  $("counterpart").replaceChildren(new Option("nothing", ""), ...others.map(
    (other) => new Option(`${index.cells[other.cell].name}: ${other.reason}`, other.position)
  ));
  $("counterpart").value = others.find((other) => other.cell === previousCell)?.position ?? "";
  $("reader").hidden = false;
  showTrace($("left"), episode).then(() => $("reader").scrollIntoView({ block: "nearest" }));
  showCounterpart();
  renderList();
}

function renderList() {
  $("list").replaceChildren();
  for (const episode of matches.slice(pageStart, pageStart + PAGE_SIZE)) {
    const [goal, task] = index.goals[episode.goal];
    const row = $("list").insertRow();
    const link = Object.assign(document.createElement("a"), { href: "#" + episode.position, textContent: goal });
    const taskPreview = task.length > 60 ? task.slice(0, 60) + "…" : task;
    const values = [link, episode.reason, episode.reward?.toFixed(2), episode.turns, index.cells[episode.cell].name, taskPreview];
    values.forEach((value, column) => {
      const cell = row.insertCell();
      cell.append(value ?? "–");
      if (column !== 2 && column !== 3) cell.className = "text";
    });
    if (episode === selectedEpisode) row.setAttribute("aria-current", "true");
    row.onclick = () => { location.hash = episode.position; };
  }
  const pageEnd = Math.min(pageStart + PAGE_SIZE, matches.length);
  $("count").textContent = pageEnd ? `${pageStart + 1} to ${pageEnd} of ${matches.length} episodes` : "No episode matches";
  $("previous").disabled = pageStart === 0;
  $("next").disabled = pageEnd === matches.length;
}

function applyFilters() {
  const [cell, outcome, query] = [$("cell").value, $("outcome").value, $("search").value.trim().toLowerCase()];
  matches = episodes.filter((episode) => (!cell || episode.cell === Number(cell))
    && (!outcome || episode.outcome === outcome || episode.reason === outcome)
    && goalTexts[episode.goal].includes(query));
  pageStart = 0;
  renderList();
}

function selectFromHash() {
  const episode = episodes[location.hash.slice(1)];
  if (episode?.position !== undefined) selectEpisode(episode);
}

$("cell").append(...index.cells.map((cell, position) => new Option(cell.name, position)));
const outcomes = new Set([...episodes.map((episode) => episode.outcome), ...episodes.map((episode) => episode.reason)]);
$("outcome").append(...[...outcomes].map((name) => new Option(name)));
$("cell").onchange = $("outcome").onchange = $("search").oninput = applyFilters;
$("previous").onclick = () => { pageStart -= PAGE_SIZE; renderList(); };
$("next").onclick = () => { pageStart += PAGE_SIZE; renderList(); };
$("counterpart").onchange = showCounterpart;
$("pages").onchange = togglePages;
window.onhashchange = selectFromHash;
renderList();
selectFromHash();
