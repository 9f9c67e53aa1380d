/** A task in which every step appends `name` to `log` and exhausts a time slice of the `FakeClock`. */
export function* createSlowTask(clock, log, name, stepCount) {
  for (let step = 0; step < stepCount; step++) {
    log.push(name);
    clock.time += 5;
    yield;
  }
  return name;
}
