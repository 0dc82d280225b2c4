"""Programs that are a task's main process, as a `Spec.wrapper`. They import nothing of Slotwise's."""
