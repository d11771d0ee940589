// The behaviour of PRSS's controls: in the accordion, in Settings and in the PRSS tab.

const prssControls = {
    lastSize: "",
    asked: new Set(),

    // Shows the host's progress bar above an element, and puts the task's id first among gradio's inputs.
    startTask(outcomeId, values, atEnd = () => {}) {
        const id = randomId();
        const outcome = gradioApp().querySelector(`#${outcomeId} .prose`);
        requestProgress(id, outcome, null, atEnd);
        return [id, ...values.slice(1)];
    },

    set(selector, value) {
        const field = gradioApp().querySelector(selector);
        field.value = value;
        updateInput(field);
    },

    // Hands settings to another tab, whose server side takes those that are no looser than its own.
    offer(tab, keys, values) {
        const offered = Object.fromEntries(keys.map((key, place) => [key, values[place]]));
        prssControls.set(`#${tab}_prss_offer textarea`, JSON.stringify({...offered, id: randomId()}));
        return [];
    },

    chatAddress() {
        return gradioApp().querySelector("#setting_prss_chat_address :is(textarea, input)").value;
    },

    // The secret under which the server keeps this browser's surveys.
    browser(survey) {
        prssControls.asked.add(survey);
        if (!localGet("prss_browser")) localSet("prss_browser", crypto.getRandomValues(new Uint32Array(4)).join("-"));
        return localGet("prss_browser");
    },

    // While one runs, and when the tab is first opened: at the page's load, gradio is not yet listening.
    followSurveys() {
        if (get_uiCurrentTabContent()?.id !== "tab_prss" || !localGet("prss_browser")) return;
        for (const start of gradioApp().querySelectorAll(".prss-survey [id$=_start]")) {
            const survey = start.id.split("_")[1];
            if (start.offsetParent && (start.disabled || !prssControls.asked.has(survey))) {
                gradioApp().getElementById(`prss_${survey}_resume`).click();
            }
        }
    },

    // A size entered in PRSS's own sliders stays until txt2img's changes.
    followSize() {
        const sides = ["width", "height"];
        const size = sides.map((side) => gradioApp().querySelector(`#txt2img_${side} input[type=number]`)?.value);
        if (!size.every(Boolean) || size.join() === prssControls.lastSize) return;
        prssControls.lastSize = size.join();
        for (const prefix of ["prss", "prss_audit", "prss_overfit"]) {
            sides.forEach((side, place) => {
                const slider = `#${prefix}_${side} input[type=number]`;
                if (gradioApp().querySelector(slider)) prssControls.set(slider, size[place]); // a tab can be hidden
            });
        }
    },

    showKeyState() {
        gradioApp().getElementById("prss_key_refresh")?.click();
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
        prssControls.openByKeyboard(`${tab}_prss`);
        prssControls.openByKeyboard(`${tab}_prss_advanced`);
    }
    prssControls.showKeyState();
    setInterval(prssControls.followSurveys, 500);
});
onUiTabChange(prssControls.followSize);
onOptionsChanged(prssControls.showKeyState);
