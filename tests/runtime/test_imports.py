"""Threads that load different parts of nextpix at the same moment do not trip over each other."""

from stores.kit import run_python

# A store may do this when it decodes one chunk while it encodes another.
SCRIPT = """
    import sys, threading, time, nextpix.api
    from concurrent.futures import ThreadPoolExecutor
    from nextpix.runtime.imports import on_demand
    PACKAGE, reached = "format.predictors.intensity", threading.Event()

    def dawdle(frame, event, argument):
        if frame.f_code.co_name == "_find_spec" and frame.f_locals["name"].endswith(PACKAGE):
            sys.setprofile(None)
            reached.set()
            time.sleep(0.5)

    with ThreadPoolExecutor() as pool:
        package = pool.submit(lambda: sys.setprofile(dawdle) or on_demand(PACKAGE))
        assert reached.wait(200)
        assert on_demand(PACKAGE + ".fronts") is package.result().fronts
"""


def test_one_thread_begins_at_a_package_and_another_inside_it(tmp_path):
    run_python(tmp_path, SCRIPT)
