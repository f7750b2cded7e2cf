"""All of `sparse_head`: computing a head's branches only at the anchors that may be detections.

    maps.py, coding.py   where the head's last convolutions are, and how their maps are coded
    branches.py          which nodes can wait until the candidates are known
    stage.py, rows.py    the graph that chooses the candidates, and runs those nodes there
    resize.py, undo.py   changing a fixed input size; getting the dense detector back
    verify.py            comparing with the dense branches

`steps.py` calls them in turn. The result is still a detector with raw tensors, so the tail that
follows it is the usual one.
"""
