const WRITERS = 32;
const BATCH = 1000;

export async function fillBoard(rig, count) {
  let made = 0;
  const write = async () => {
    while (made < count) {
      await rig.call("TaskService/CreateTask", { spec: { title: `Task ${++made}` } });
    }
  };
  await Promise.all(Array.from({ length: WRITERS }, write));
}

export async function fillSession(rig, id, count) {
  const message = (number) => ({
    role: number % 2 ? "user" : "assistant",
    source_id: `${number}`,
    parts: [{ text: `Message ${number} ${"has **some** more words. ".repeat(1 + (number % 7))}` }],
  });
  for (let start = 0; start < count; start += BATCH) {
    const messages = Array.from({ length: BATCH }, (_, index) => message(start + index + 1));
    await rig.call("SessionService/ImportSession", { session: { id }, messages });
  }
}
