import threading

import numpy as np
import pytest


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def team(loops):
    team = loops.new_team()
    threads = [threading.Thread(target=team.serve) for _ in range(3)]
    for thread in threads:
        team.enlist()
        thread.start()
    yield team
    team.dismiss()
    for thread in threads:
        thread.join()
    assert len(team) == 0
