"""All of `sparse_head`: computing a head's branches only at the anchors that may be detections.

    maps, decoder, guesses, coding   where the head's last convolutions are, and how they are coded
    rounded                          decoding constants that no layout can state
    branches, tables                 which nodes can wait for the candidates, and what they fill
    stage, cells, rows, borrow       the graph that chooses the candidates and runs those nodes
    resize, undo                     changing a fixed input size; getting the dense detector back
    verify, scenes                   comparing with the dense branches

`steps.py` calls them in turn. The result is still a detector with raw tensors, so the tail that
follows it is the usual one.
"""
