from turnstream_worker.suspects import FEW, Suspect, next_to_run


def line(count, crashes, **options):
    return [Suspect(crashes, f"{crashes}-{number:04}", **options) for number in range(count)]


def test_groups_shrink_with_each_crash_and_grow_with_the_line():
    assert [len(next_to_run(line(100, crashes))) for crashes in (2, 3, 4)] == [64, 12, 1]
    assert [len(next_to_run(line(2000, crashes))) for crashes in (2, 3, 4)] == [250, 250, 1]


def test_a_few_run_one_at_a_time_until_they_have_waited():
    assert next_to_run(line(FEW, 2)[::-1]) == line(1, 2)
    assert next_to_run(line(FEW, 2, has_waited=True)) == line(FEW, 2)


def test_one_on_its_last_chance_runs_after_the_others_and_alone():
    (last,), others = line(1, 4), line(10, 2)
    assert next_to_run([last, *others]) == others

    last.called.set()

    assert next_to_run([last, *others]) == []
