// Starts the page: unpacks Plotly and each figure's data, then connects the findings and the theme.

async function unpacked(script) {
  const binary = atob(script.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function startFigures() {
  const kinds = { timeline: TimelineView, chart: ChartView, flame: FlameView };
  const nodes = selectAll("figure:has(> script)");
  if (!nodes.length) return [];
  const sources = [document.getElementById("plotly"), ...nodes.map((node) => node.querySelector("script"))];
  const [library, ...contents] = await Promise.all(sources.map(unpacked));
  document.head.append(element("script", "", library));
  const views = nodes.map((node, index) => new kinds[node.classList[0]](node, JSON.parse(contents[index])));
  await Promise.all(views.map((view) => view.start()));
  return views;
}

function connectFindings(timeline) {
  for (const finding of selectAll("[data-finding]")) {
    finding.querySelector("summary").addEventListener("click", () => timeline?.showFinding(finding.dataset.finding));
  }
  for (const button of selectAll("[data-show]")) {
    button.addEventListener("click", () => {
      timeline.showFinding(button.dataset.show);
      timeline.scrollIntoView();
    });
  }
  for (const link of selectAll("[data-open]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault(); // inside a notebook's frame, following the link would load the notebook
      const finding = document.getElementById(`finding-${link.dataset.open}`);
      for (let node = finding; node; node = node.parentElement.closest("details")) node.setAttribute("open", "");
      timeline?.showFinding(link.dataset.open);
      finding.scrollIntoView({ block: "start" });
      finding.querySelector("summary").focus({ preventScroll: true });
    });
  }
}

// Inside a notebook's frame, following a link would load the notebook.
function connectLinks() {
  for (const link of selectAll("a[href^='#']:not([data-open])")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView({ block: "start" });
    });
  }
}

function connectSteps(timelines) {
  for (const step of selectAll("[data-step]")) {
    const timeline = timelines.find(({ figure }) => step.closest("section").contains(figure)) ?? timelines[0];
    step.addEventListener("click", () => {
      timeline.openStep(Number(step.dataset.step));
      timeline.scrollIntoView();
    });
  }
}

function followTheme(views) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const apply = (dark) => {
    root.dataset.theme = dark ? "dark" : "light";
    document.getElementById("theme").textContent = dark ? "Light theme" : "Dark theme";
    for (const view of views) view.draw();
  };
  system.addEventListener("change", () => apply(system.matches));
  document.getElementById("theme").addEventListener("click", () => apply(root.dataset.theme !== "dark"));
  apply(system.matches);
}

function scrollToConflicts() {
  for (const scroller of document.querySelectorAll(".drawing .scroll")) {
    const conflict = scroller.querySelector(".conflict");
    if (conflict) scroller.scrollLeft = conflict.getBoundingClientRect().left - scroller.getBoundingClientRect().left - scroller.clientWidth / 4;
  }
}

async function startPage() {
  const views = [];
  followTheme(views);
  scrollToConflicts();
  selectAll("table").forEach(labelCells);
  views.push(...(await startFigures()));
  const timelines = views.filter((view) => view instanceof TimelineView);
  const [timeline] = timelines;
  connectFindings(timeline);
  connectSteps(timelines);
  connectLinks();
  for (const card of selectAll(".kernels")) new KernelTable(card, timeline).start();
  document.body.dataset.ready = "true";
}

startPage();
