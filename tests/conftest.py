import hypothesis

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis.settings.load_profile("seeded")
