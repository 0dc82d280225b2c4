// The search of a schedule: from what is typed to a choice of users and jobs.

const MOST_CHOICES = 6;

// Those whose name is the text come first, and then users whose names contain it. "user 6" and "job 6" say which is meant.
function choicesFor(text, { id, user, users }) {
  const [, said, rest] = text.match(/^(user|job)[\s:=]+(.+)$/i) ?? [];
  const sought = (kind) => (said?.toLowerCase() === kind ? [rest, text] : [text]).map((each) => each.toLowerCase());
  const [ids, names] = [sought("job"), sought("user")];
  const isJob = (each) => ids.some((one) => each === one || each.startsWith(`${one}_`));
  const jobs = [...id.keys()].filter((job) => isJob(id[job].toLowerCase()));
  const isExact = (number) => names.includes(users[number].toLowerCase());
  const alike = [...users.keys()].filter((number) => users[number].toLowerCase().includes(names[0]));
  const ofUser = (number) => ({
    name: `user ${users[number]}`,
    jobs: [...user.keys()].filter((job) => user[job] === number),
  });
  return [
    ...[...users.keys()].filter(isExact).map(ofUser),
    ...(jobs.length ? [{ name: `job ${said?.toLowerCase() === "job" ? rest : text}`, jobs }] : []),
    ...alike.filter((number) => !isExact(number)).slice(0, MOST_CHOICES).map(ofUser),
  ].slice(0, MOST_CHOICES);
}

// Typing lists the choices as buttons, and Enter takes the first. `mark` is given the jobs of the one that is taken.
function onSearch(figure, jobs, isComplete, mark, zoom) {
  const [input, list, findings] = ["input", ".choices", ".findings"].map((name) => figure.querySelector(name));
  const among = isComplete ? "" : " among the jobs in this file";
  const take = (choice, button) => {
    for (const each of list.children) each.ariaPressed = each === button;
    const zooms = element("button", { textContent: choice.jobs.length > 1 ? "Zoom to them" : "Zoom to it", onclick: zoom });
    const meanWait = choice.jobs.reduce((sum, job) => sum + jobs.wait[job], 0) / choice.jobs.length;
    const waits = choice.jobs.length > 1 ? `, with a mean wait of ${duration(meanWait)}` : "";
    findings.replaceChildren(`Marked for ${choice.name}${among}: ${counted(choice.jobs.length, "job")}${waits}.`, zooms);
    mark(choice.jobs);
  };
  input.oninput = () => {
    const text = input.value.trim(), wasMarked = findings.querySelector("button");
    list.replaceChildren(...(text ? choicesFor(text, jobs) : []).map((choice) => {
      const size = choice.jobs.length > 1 ? ` (${counted(choice.jobs.length, "job")})` : "";
      const button = element("button", { textContent: choice.name + size, ariaPressed: false });
      button.onclick = () => take(choice, button);
      return button;
    }));
    findings.textContent = text && !list.children.length ? `No user or job is called “${text}”${among}.` : "";
    if (wasMarked) mark([]);
  };
  input.onkeydown = ({ key }) => {
    if (key === "Enter") list.firstChild?.click();
  };
}
