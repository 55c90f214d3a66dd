// Opens a rank's own report inside the job's page. It is packed without Plotly, which this page has already.

async function openRankReport(details) {
  const packed = details.querySelector("script[data-report]");
  if (!details.open || !packed || details.querySelector("iframe")) return;
  const frame = document.createElement("iframe");
  frame.title = details.querySelector("summary").textContent;
  frame.setAttribute("sandbox", "allow-scripts");
  details.append(frame);
  const bytes = Uint8Array.from(atob(packed.textContent), (letter) => letter.charCodeAt(0));
  const page = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  const plotly = document.getElementById("plotly").outerHTML;
  frame.srcdoc = page.replace("<!-- plotly -->", () => plotly);
}

for (const details of document.querySelectorAll("details.rank-report")) {
  details.addEventListener("toggle", () => openRankReport(details));
  document.querySelector(`a[href="#${details.id}"]`)?.addEventListener("click", () => details.setAttribute("open", ""));
}
