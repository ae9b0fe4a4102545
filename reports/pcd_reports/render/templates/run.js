"use strict";
{
  const banner = document.getElementById("filter");
  const failures = [...document.querySelectorAll("[data-cells]")];

  // Show only the failures of one cell of the grid, or all of them.
  function filter(link) {
    if (!banner) return;
    for (const entry of failures) {
      entry.hidden = Boolean(link) && !entry.dataset.cells.split(" ").includes(link.dataset.cell);
    }
    for (const group of document.querySelectorAll(".failures")) {
      group.hidden = Boolean(link) && !group.querySelector(".entry:not([hidden])");
    }
    for (const heading of document.querySelectorAll(".failures > h4")) heading.hidden = Boolean(link);
    banner.hidden = !link;
    if (link) {
      const shown = failures.filter((entry) => !entry.hidden).length;
      banner.firstChild.textContent = `${shown} of ${failures.length} shown: those seen in ${link.dataset.place}.`;
    }
  }

  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (target?.closest("[hidden]")) filter(null);
    for (let node = target; node; node = node.parentElement) {
      if (node.tagName === "DETAILS") node.open = true;
    }
    target?.scrollIntoView();
  }

  async function copy(button) {
    const text = button.closest(".copyable").querySelector("pre");
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a");
    if (link) {
      if (link.hash.startsWith("#failure")) filter(link.dataset.cell ? link : null);
      reveal(link.hash);
    } else if (target.matches("#filter button")) filter(null);
    else if (target.matches(".copyable button")) copy(target);
  });
  addEventListener("hashchange", () => reveal(location.hash));
  reveal(location.hash);
}
