"""Help in groups, with what most users need first."""

from collections import defaultdict

import click

_OPTION_GROUPS = {
    "Most used": "for_models known apis all engine_args json_path markdown_path html_path config",
    "Selecting checks": "suites keyword checks require strict repeat shard fixtures any_model",
    "Your own weights": "texts speed_tolerance time_budget",
    "Building and running": "build_command build_target bindings timeout workers fresh in_process",
    "A running server": "model embedding_model embedding_url headers api_key_env",
    "Output": "label junit_path details verbose",
}
_OWN, _ONE_SIDE = "Options", "One side alone"


class GroupedOptions(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows["Most used" if option is self.get_help_option(ctx) else _group_of(option.name or "")].append(row)
        for title in (_OWN, *_OPTION_GROUPS, _ONE_SIDE):
            if title in rows:
                with formatter.section(title):
                    formatter.write_dl(rows[title])


def _group_of(name: str) -> str:
    if name.startswith(("old_", "new_")):
        return _ONE_SIDE
    return next((title for title, names in _OPTION_GROUPS.items() if name in names.split()), _OWN)
