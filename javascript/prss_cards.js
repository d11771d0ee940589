// The behaviour of PRSS's cards. The cards themselves come from lib_prss/hosts/webui/page/card.py.

const prssCards = {
    // The id of each tab's latest job.
    tasks: {txt2img: "", img2img: ""},

    show(tab) {
        const cards = gradioApp().getElementById(`${tab}_prss_cards`);
        const selected = String(selected_gallery_index_id(`${tab}_gallery`));
        // The last run's cards must not be read beside the next run's previews.
        for (const run of cards.querySelectorAll("[data-task]")) run.hidden = run.dataset.task !== prssCards.tasks[tab];
        for (const slot of cards.querySelectorAll("[data-images]")) {
            slot.hidden = !slot.dataset.images.split(" ").includes(selected);
        }
    },

    followSelection(tab) {
        const gallery = gradioApp().getElementById(`${tab}_gallery`);
        const cards = gradioApp().getElementById(`${tab}_prss_cards`);
        const observer = new MutationObserver(() => prssCards.show(tab));
        observer.observe(gallery, {subtree: true, childList: true, attributeFilter: ["class"]});
        observer.observe(cards, {subtree: true, childList: true});
        cards.setAttribute("aria-live", "polite");
    },

    // Each comment stays on its line if the prompt still has as many lines. Otherwise they all follow it.
    withComments(prompt, typed) {
        if (opts.enable_prompt_comments === false || !typed.includes("#")) return prompt;
        const lines = typed.split("\n").map((line) => line.match(/^([^#]*?)(\s*#.*)?$/s));
        const fresh = prompt.split("\n").map((line) => line.trimEnd()).filter(Boolean);
        if (fresh.length !== lines.filter(([, words]) => words.trim()).length) {
            return [...fresh, ...lines.map(([, , comment]) => comment?.trim()).filter(Boolean)].join("\n");
        }
        return lines.map(([line, words, comment = ""]) => (words.trim() ? fresh.shift() + comment : line)).join("\n");
    },

    reuse(tab, event) {
        const button = event.target.closest(".prss-reuse");
        if (!button) return;
        const box = gradioApp().querySelector(`#${"hires" in button.dataset ? "hires" : tab}_prompt textarea`);
        box.value = prssCards.withComments(button.dataset.prompt, box.value);
        updateInput(box);
        box.focus();
    },
};

onUiLoaded(() => {
    for (const tab of Object.keys(prssCards.tasks)) {
        prssCards.followSelection(tab);
        gradioApp().getElementById(`tab_${tab}`).addEventListener("click", (event) => prssCards.reuse(tab, event));
    }
});

// Every job starts here, by whichever button or key.
{
    const hostRequests = requestProgress;
    requestProgress = (id, container, gallery, ...rest) => {
        const tab = Object.keys(prssCards.tasks).find((name) => gallery?.id === `${name}_gallery`);
        if (tab) {
            prssCards.tasks[tab] = id;
            prssCards.show(tab);
        }
        return hostRequests(id, container, gallery, ...rest);
    };
}

// The host translates any text that matches a label, and a word of a prompt can.
{
    const hostAllows = canBeTranslated;
    canBeTranslated = (node, text) => hostAllows(node, text) && !node.parentElement.closest(".prss-text");
}
