class Diagnoser:
    def __init__(self, reproducers):
        pass

    def diagnose(self, exam, until):
        return exam.result

    def is_current(self, result):
        return True
