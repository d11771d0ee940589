// Check prompt. Its card goes as soon as it no longer speaks of what is on the page.

const prssCheck = {
    timers: {},

    // A paste or a preset changes a control without an event, so the page is read again and again.
    subject(tab) {
        const parts = ["prompt", "styles", "width", "height", "seed", "prss"].map((name) => `#${tab}_${name}`);
        const hires = tab === "txt2img" ? ["#txt2img_hr-checkbox", "#hires_prompt"] : [];
        const within = [...parts, ...hires, "#quicksettings"].join();
        const fields = gradioApp().querySelectorAll(`:is(${within}) :is(input, textarea, .token)`);
        const values = [...fields].map((field) => [field.value ?? field.textContent, field.checked]);
        return JSON.stringify([values, opts.sd_checkpoint_hash, prssCards.tasks[tab]]);
    },

    start(tab, values) {
        const outcome = gradioApp().getElementById(`${tab}_prss_checked`);
        const subject = prssCheck.subject(tab);
        clearInterval(prssCheck.timers[tab]);
        // Whatever is there belongs to an earlier check, until the server replaces it.
        for (const old of outcome.querySelectorAll(".prose > *")) old.hidden = true;
        delete outcome.dataset.outdated;
        prssCheck.timers[tab] = setInterval(() => {
            if (prssCheck.subject(tab) === subject) return;
            outcome.dataset.outdated = "";
            clearInterval(prssCheck.timers[tab]);
        }, 200);
        showSubmitButtons(tab, false); // brings up Interrupt
        return prssControls.startTask(outcome.id, values, () => showSubmitButtons(tab, true));
    },
};
