// The behaviour of PRSS's cards and buttons. The cards themselves come from lib_prss/hosts/webui/page/card.py.

const prss = {
    // Shows the host's progress bar above an element, and puts the task's id first among gradio's inputs.
    startTask(outcomeId, values, atEnd = () => {}) {
        const id = randomId();
        const outcome = gradioApp().querySelector(`#${outcomeId} .prose`);
        requestProgress(id, outcome, null, atEnd);
        return [id, ...values.slice(1)];
    },

    startCheck(tab, values) {
        showSubmitButtons(tab, false); // brings up Interrupt
        return prss.startTask(`${tab}_prss_checked`, values, () => showSubmitButtons(tab, true));
    },

    followSelection(tab) {
        const gallery = gradioApp().getElementById(`${tab}_gallery`);
        const cards = gradioApp().getElementById(`${tab}_prss_cards`);
        const show = () => {
            const selected = String(selected_gallery_index_id(gallery.id));
            for (const slot of cards.querySelectorAll("[data-images]")) {
                slot.hidden = !slot.dataset.images.split(" ").includes(selected);
            }
        };
        const observer = new MutationObserver(show);
        observer.observe(gallery, {subtree: true, childList: true, attributeFilter: ["class"]});
        observer.observe(cards, {subtree: true, childList: true});
        cards.setAttribute("aria-live", "polite");
    },

    reuse(tab, event) {
        const button = event.target.closest(".prss-reuse");
        if (!button) return;
        const box = gradioApp().querySelector(`#${tab}_prompt textarea`);
        box.value = button.dataset.prompt;
        updateInput(box);
        box.focus();
    },

    // Gradio 3's accordions answer only to the mouse.
    openByKeyboard(id) {
        const label = gradioApp().querySelector(`#${id} > .label-wrap`);
        if (label.matches("button")) return;
        label.tabIndex = 0;
        label.addEventListener("keydown", (event) => {
            if (event.target !== label || event.ctrlKey || event.metaKey || ![" ", "Enter"].includes(event.key)) return;
            event.preventDefault();
            label.click();
        });
    },
};

onUiLoaded(() => {
    for (const tab of ["txt2img", "img2img"]) {
        prss.followSelection(tab);
        prss.openByKeyboard(`${tab}_prss`);
        prss.openByKeyboard(`${tab}_prss_advanced`);
        gradioApp().getElementById(`tab_${tab}`).addEventListener("click", (event) => prss.reuse(tab, event));
    }
});

// The host translates any text that matches a label, and a word of a prompt can.
{
    const hostAllows = canBeTranslated;
    canBeTranslated = (node, text) => hostAllows(node, text) && !node.parentElement.closest(".prss-text");
}
