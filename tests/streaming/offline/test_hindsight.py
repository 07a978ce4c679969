from statecast_engines.formats.state_file import StateFile
from statecast_streaming.offline.hindsight import load_hindsight_network
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.settings import Settings


def test_shipped_state_model_has_a_bidirectional_network():
    state_model = compile_state_model(StateFile.from_bytes(Settings().state_model.read_bytes()))
    assert load_hindsight_network(state_model).shape.ahead
