// The page's views. Each of the first three is given the nodes that match the search.

const isRunnable = (node) => ["model", "seed", "snapshot"].includes(node.type) && node.kind !== "ephemeral";
const isFailing = (node) => tone(node.status) === "bad";
const stored = (node, figure, format) => node.table && format(total(node.table, figure));

function overview(nodes) {
  const [drawn, tests] = [nodes.filter((node) => !node.isTest), nodes.filter((node) => node.isTest)];
  const [models, tables] = [nodes.filter(isRunnable), nodes.filter((node) => node.table)];
  const [failing, passing] = [nodes.filter(isFailing), tests.filter((test) => test.status === "pass")];
  const slowestFirst = (a, b) => isFailing(b) - isFailing(a) || (b.last?.seconds ?? 0) - (a.last?.seconds ?? 0);
  return [
    tiles([
      ["Models", count(nodes.filter((node) => node.type === "model").length)],
      ["Tables", count(tables.length)],
      ["Rows", count(sum(tables, (node) => total(node.table, "rows")))],
      ["Size", size(sum(tables, (node) => total(node.table, "bytes")))],
      ["Retained by history", size(sum(tables, (node) => node.table.retainedBytes))],
      ["Tests passing", `${count(passing.length)} of ${count(tests.length)}`],
      ["Failing", count(failing.length), failing.length > 0 ? "alarm" : null],
    ]),
    drawn.length > 0 && card("lineage", "Lineage", drawn.length <= MOST_DRAWN ? lineage(drawn) : busiestLineage(drawn)),
    models.length > 0 &&
      card(
        "models",
        "Last runs, slowest first",
        models.every((node) => !node.last) && note("No run is recorded for this target. A build records one."),
        grid(models.sort(slowestFirst), [
          ["Name", link],
          ["Kind", (node) => node.kind],
          ["Status", (node) => badge(node.status)],
          ["Build", (node) => node.last?.action],
          ["Time", (node) => node.last && duration(node.last.seconds), "number"],
          ["History", (node) => spark(node.runs, (run) => run.seconds)],
          ["Rows", (node) => stored(node, "rows", count), "number"],
          ["Size", (node) => stored(node, "bytes", size), "number"],
        ]),
      ),
  ];
}

function busiestLineage(nodes) {
  const degree = (node) => node.parents.length + node.children.length;
  const busiest = nodes.reduce((best, node) => (degree(node) > degree(best) ? node : best));
  const advice = "Search to narrow them, or choose one. These are the neighbours of the most connected, ";
  return [note(`${count(nodes.length)} nodes are too many to draw. `, advice, link(busiest), "."), focusedLineage(busiest)];
}

function testGrid(tests) {
  return grid([...tests].sort(worstFirst), [
    ["Test", link],
    ["Of", (test) => links(test.parents)],
    ["Status", (test) => badge(test.status)],
    ["Failing rows", (test) => test.last?.failures?.toLocaleString("en-US"), "number"],
    ["History", (test) => spark(test.runs)],
  ]);
}

function testsView(nodes) {
  const tests = [...new Set(nodes.flatMap((node) => (node.isTest ? [node] : node.tests)))];
  if (tests.length === 0) return note("There are no tests.");
  const tally = (status) => [status, count(tests.filter((test) => test.status === status).length)];
  return [tiles(["pass", "warn", "fail", "error", "skipped", "not run"].map(tally)), card("tests", "Tests", testGrid(tests))];
}

function tableSummary(table) {
  const [rows, deleted] = [total(table, "rows"), total(table, "deleted")];
  const held = [counted(rows, "row"), counted(total(table, "files"), "file"), size(total(table, "bytes"))];
  const touched = `${cause(table)} wrote ${counted(total(table, "written"), "file")}`;
  return note(`v${table.version}: ${held.join(", ")}, ${deletedShare(rows, deleted)} deleted; ${touched}; history retains ${size(table.retainedBytes)}`);
}

function partitionsView(nodes) {
  const tables = nodes.filter((node) => node.table);
  if (tables.length === 0) return note("There are no tables. A build makes them.");
  tables.sort((a, b) => total(b.table, "bytes") - total(a.table, "bytes"));
  const list = html("div", { class: "maps" });
  const map = (node) => {
    const section = card("partitions", link(node), tableSummary(node.table), partitionMap(node.table));
    section.classList.toggle("wide", node.table.groups.length > 30);
    return section;
  };
  return [partitionLegend("the last run"), list, paged(list, tables, 24, map)];
}

function nodeView(node) {
  const { table, columns, runs } = node;
  const facts = [
    ["File", node.path],
    ["Relation", node.relation],
    ["Strategy", node.strategy],
    ["Unique key", node.key && [node.key].flat().join(", ")],
    ["Tags", node.tags.join(", ")],
    ["Reads", node.parents.length > 0 && links(node.parents)],
    ["Read by", node.children.length > 0 && links(node.children)],
  ];
  const fact = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const problem = (title, text) => text && card("error", title, html("pre", {}, text));
  const status = (isRunnable(node) || node.isTest) && badge(node.status);
  return [
    html(
      "section",
      { class: "about" },
      html("h1", {}, html("span", {}, node.name), html("span", { class: `badge ${family(node)}` }, node.kind), status),
      node.description && html("p", { class: "prose" }, node.description.trim()),
      html("dl", { class: "facts" }, facts.filter(([, value]) => value).map(fact)),
    ),
    problem("Error", node.error),
    problem("What is stored cannot be read", node.unreadable),
    !node.isTest && node.parents.length + node.children.length > 0 && card("lineage", "Lineage", focusedLineage(node)),
    table && card("partitions", "Partitions", tableSummary(table), partitionMap(table), partitionLegend(cause(table))),
    runs.length > 0 && runsCard(node),
    columns.length > 0 &&
      card(
        "columns",
        "Columns",
        grid(columns, [
          ["Name", (column) => [html("code", {}, column.name), column.absent && [" ", badge("not stored")]]],
          ["Type", (column) => html("code", {}, column.type)],
          ["Description", (column) => column.description?.trim(), "prose"],
        ]),
      ),
    node.tests.length > 0 && card("tests", "Tests", testGrid(node.tests)),
  ];
}

function runsCard({ runs, table, isTest }) {
  const [built, tested] = [runs.filter((run) => run.action), runs.filter((run) => run.failures !== undefined)];
  const change = (kind) => [kind, (run) => run.changes && count(run.changes[kind.toLowerCase()]), "number"];
  const ofTable = [
    ["Build", (run) => run.action],
    ...["Inserted", "Updated", "Deleted"].map(change),
    ["Rows", (run) => run.action && count(run.rows), "number"],
    ["Files read", (run) => run.files?.map(count).join(" of "), "number"],
  ];
  const figures = grid([...runs].reverse(), [
    ["Ended", (run) => moment(run.time)],
    ["Status", (run) => badge(run.status)],
    ["Time", (run) => duration(run.seconds), "number"],
    ...(isTest ? [["Failing rows", (run) => run.failures?.toLocaleString("en-US"), "number"]] : table ? ofTable : []),
  ]);
  const charts = [
    runChart(runs, "Run time", (run) => run.seconds, duration),
    table && built.length > 0 && runChart(built, "Rows", (run) => run.rows, (rows) => counted(rows, "row")),
    tested.length > 0 && runChart(tested, "Failing rows", (run) => run.failures, (rows) => counted(rows, "row")),
  ];
  const details = html("details", {}, html("summary", {}, `Figures of ${counted(runs.length, "run")}`), figures);
  return card("runs", "Runs", html("div", { class: "pair" }, charts), details);
}

