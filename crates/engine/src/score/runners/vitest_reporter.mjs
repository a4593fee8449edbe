// vitest's JSON report calls `test.fails` a pass when its body fails. This reporter goes just
// before that one, and marks such tests as skipped.

/** @param {any} task */
function markExpectedFailures(task) {
  if (task.fails && task.result?.state === "pass") task.result.state = "skip";
  task.tasks?.forEach(markExpectedFailures);
}

export default class {
  /** @param {any} vitest */
  onInit(vitest) {
    this.vitest = vitest;
  }

  onTestRunEnd() {
    this.vitest.state.getFiles().forEach(markExpectedFailures);
  }

  // Before version 3, this is the only call at the end of a run.
  onFinished() {
    this.onTestRunEnd();
  }
}
