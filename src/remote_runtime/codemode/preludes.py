"""What a program finds defined besides its bindings. `LIMIT` is the host's own concurrency."""

_PYTHON = """
ToolError = HostError
HostError.code, HostError.retryable = "call-failed", False
HostError.nearest, HostError.signature = (), None

async def parallel(jobs, *, concurrency=LIMIT, fail_fast=False):
    import asyncio, builtins as b, inspect

    if not b.isinstance(concurrency, b.int) or concurrency < 1:
        raise ValueError("concurrency must be a whole number of at least 1")
    jobs = [*jobs]
    results, errors, queue = [None] * b.len(jobs), {}, b.enumerate(jobs)

    async def work():
        for index, job in queue:
            try:
                job = job() if b.callable(job) else job
                results[index] = await job if inspect.isawaitable(job) else job
            except Exception as error:
                errors[index], error.index = error, index
                if fail_fast:
                    raise

    workers = [asyncio.ensure_future(work()) for _ in jobs[: b.min(concurrency, LIMIT)]]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        for _, job in queue:
            if inspect.iscoroutine(job):
                job.close()
    return {"results": results, "errors": [
        {"index": index, "message": f"{error}", "code": b.getattr(error, "code", None),
         "retryable": b.getattr(error, "retryable", False)}
        for index, error in b.sorted(errors.items())
    ]}
"""

_TYPESCRIPT = """
const define = (name, value) =>
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
define("ToolError", HostError);
Object.assign(HostError.prototype, {
  code: "call-failed", retryable: false, nearest: [], signature: null,
});
define("parallel", async (given, { concurrency = LIMIT, failFast = false } = {}) => {
  if (!(concurrency >= 1)) throw new RangeError("concurrency must be at least 1");
  const jobs = [...given];
  const [results, errors] = [jobs.map(() => null), []];
  for (const job of jobs) job?.catch?.(() => {}); // a promise may fail before its turn
  let next = 0;
  const work = async () => {
    while (next < jobs.length) {
      const index = next++;
      try {
        results[index] = await (typeof jobs[index] === "function" ? jobs[index]() : jobs[index]);
      } catch (error) {
        if (failFast) {
          next = jobs.length;
          Reflect.set(Object(error), "index", index);
          throw error;
        }
        const { message = String(error), code = null, retryable = false } = Object(error);
        errors.push({ index, message, code, retryable });
      }
    }
  };
  await Promise.all(jobs.slice(0, Math.min(concurrency, LIMIT)).map(work));
  return { results, errors: errors.sort((a, b) => a.index - b.index) };
});
"""


def prelude(language: str, concurrency: int) -> str:
    return (_PYTHON if language == "python" else _TYPESCRIPT).replace("LIMIT", str(concurrency))
