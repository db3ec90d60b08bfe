GAIN = 1.0


def gain():
    return GAIN
