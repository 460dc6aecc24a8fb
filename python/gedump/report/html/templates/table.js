// Sorts and filters all rows, but puts only a page of them in the document, which keeps it quick.
const [table, filter, diverging, count, more] = ["tensors", "filter", "diverging", "count", "more"].map(
  (id) => document.getElementById(id),
);
const RESULT = 5;
const page = Number(table.dataset.page);
const headers = [...table.tHead.rows[0].cells];

const bytes = Uint8Array.from(atob(table.dataset.columns), (char) => char.charCodeAt(0));
const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
const columns = await new Response(stream).json();
const rows = columns[0].map((_, at) => columns.map((column) => column[at]));
for (const row of rows) row.text = row.slice(1, RESULT + 1).join(" ").toLowerCase();
const diverges = (row) => row[RESULT].startsWith("✗");
let limit = page;

function draw() {
  const wanted = filter.value.trim().toLowerCase();
  const matches = rows.filter((row) => row.text.includes(wanted) && (!diverging.checked || diverges(row)));
  const body = document.createElement("tbody");
  for (const row of matches.slice(0, limit)) {
    const line = body.insertRow();
    line.className = diverges(row) ? "diverges" : "";
    for (const cell of row) line.insertCell().textContent = cell;
  }
  table.tBodies[0].replaceWith(body);
  count.textContent = count.dataset.sentence.replace("{count}", body.rows.length).replace("{all}", matches.length);
  more.hidden = matches.length <= limit;
}

function sort(header) {
  const at = header.cellIndex;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of headers) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const isNumber = header.dataset.kind === "number";
  // A metric without a value counts as the largest.
  for (const row of rows) row.key = !isNumber ? row[at] : row[at] === "-" ? Infinity : Number(row[at]);
  rows.sort((a, b) => sign * ((a.key > b.key) - (a.key < b.key)));
  restart();
}

function restart() {
  limit = page;
  draw();
}

for (const header of headers) header.onclick = () => sort(header);
filter.oninput = diverging.onchange = restart;
more.onclick = () => {
  limit += page;
  draw();
};
draw();
table.dataset.ready = "";
