"use strict";
// Every page works without this file. It adds live refresh, "select all" and filters that apply at once.
{
    const folds = new Map();  // by id: whether the reader has opened or closed it
    let drawn = document.querySelector("[data-live]")?.innerHTML;

    const isReading = (region) => {
        const selection = getSelection();
        return !selection.isCollapsed && region.contains(selection.anchorNode);
    };

    const redraw = (region, fresh) => {
        const focused = document.activeElement.closest("[id]")?.id;
        const hadFocus = region.contains(document.activeElement);
        const scrolled = [...region.querySelectorAll("pre[id]")].map((pre) => [pre.id, pre.scrollTop]);
        drawn = fresh.innerHTML;
        region.replaceWith(fresh);
        for (const fold of fresh.querySelectorAll("details[id]")) {
            fold.open = folds.get(fold.id) ?? fold.open;
        }
        for (const [id, top] of scrolled) {
            document.getElementById(id)?.scrollTo(0, top);
        }
        if (hadFocus) {
            const place = document.getElementById(focused);
            (place?.querySelector("summary") ?? place)?.focus({preventScroll: true});
        }
    };

    const refresh = async () => {
        const region = document.querySelector("[data-live]");
        const notice = document.getElementById("df-stale");
        if (!document.hidden && !isReading(region)) {
            try {
                const response = await fetch(location.href, {headers: {"X-Refresh": "1"}});
                const page = new DOMParser().parseFromString(await response.text(), "text/html");
                const fresh = page.querySelector("[data-live]");
                notice.hidden = Boolean(fresh);
                if (fresh && fresh.innerHTML !== drawn && !isReading(region)) {
                    redraw(region, fresh);
                }
            } catch {
                notice.hidden = false;
            }
        }
        keepFresh();
    };

    const keepFresh = () => {
        const seconds = Number(document.querySelector("[data-live]")?.dataset.live);
        if (seconds) {
            setTimeout(refresh, seconds * 1000);
        }
    };

    const countSelected = () => {
        const count = document.querySelectorAll("[name=run]:checked").length;
        const everything = document.querySelector("[name=everything]:checked");
        for (const button of document.querySelectorAll(".df-bulk button")) {
            button.disabled = !count && !everything;
        }
        document.querySelector(".df-bulk output")?.replaceChildren(`${everything ? "All" : count} selected`);
    };

    const openTarget = () => {
        const target = document.getElementById(location.hash.slice(1));
        if (target instanceof HTMLDetailsElement) {
            target.open = true;
            folds.set(target.id, true);
        }
    };

    document.addEventListener("click", ({target}) => {
        const fold = target.closest("summary")?.parentElement;
        if (fold?.id) {
            folds.set(fold.id, !fold.open);
        }
    });
    document.addEventListener("change", ({target}) => {
        if (target.matches("#df-select-all, [name=everything]")) {
            for (const box of document.querySelectorAll("[name=run]")) {
                box.checked = target.checked;
            }
        }
        if (target.matches("#df-select-all, [name=run]") && !target.checked) {
            for (const box of document.querySelectorAll("[name=everything]")) {
                box.checked = false;
            }
        } else if (target.matches(".df-filters select")) {
            target.form.requestSubmit();
        }
        countSelected();
    });
    document.addEventListener("submit", ({target, submitter}) => {
        if (target.matches(".df-form") && submitter) {
            submitter.disabled = true;  // a double click would start or signal twice
        }
    });
    addEventListener("hashchange", openTarget);
    addEventListener("pageshow", () => {
        document.querySelector(".df-form button")?.removeAttribute("disabled");
        countSelected();
    });
    openTarget();
    keepFresh();
}
