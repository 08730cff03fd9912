"""A worker: does the default profile's cards and workflow nodes, four at a time."""

from runstead import Job, worker


@worker("default", slots=4)
def count_words(job: Job) -> dict[str, int]:
    job.log(f"Counting for {job.task.title}\n")
    return {"words": len(job.prompt.split())}


count_words.run()
