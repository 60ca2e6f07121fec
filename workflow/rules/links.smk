# These rules link the documented paths under results/ to entries of the result store.
from pathlib import Path

from pipeline.study.targets import DIRECTORY_ROUTES, FILE_ROUTES, REPORT_FILES, build_wildcard_constraint


report: "../report/workflow.rst"


# By name: the input function and the outputs.
LINKS = {
    "file": (rule_inputs.list_path_inputs, ["results/{file}"]),
    "directory": (rule_inputs.list_path_inputs, [directory("results/{directory}")]),
    "published": (rule_inputs.list_publish_inputs, [touch(f"{TARGET_STAMPS}/publish")]),
}
for link, files in REPORT_FILES.items():
    pages = [report(path, f"../report/{Path(path).stem}.rst", category=files.category) for path in files.captioned]
    LINKS[link] = (rule_inputs.get_report_inputs(link), [*pages, *files.tables, *map(directory, files.directories)])

for link, (list_inputs, outputs) in LINKS.items():

    rule:
        name:
            f"link_{link}"
        input:
            list_inputs,
        output:
            *outputs,
        log:
            f"logs/.store/link/{outputs[0]}.log",
        wildcard_constraints:
            file=build_wildcard_constraint(FILE_ROUTES),
            directory=build_wildcard_constraint(DIRECTORY_ROUTES),
        localrule: True
        params:
            python=lambda wildcards, output: PYTHON,
            request=rule_inputs.get_link_request,
        conda:
            "../envs/pipeline.yaml"
        shell:
            "{params.python:q} -P -m pipeline.stages.links {params.request:q} 2>&1 | tee {log:q}"


rule select_studies:
    input:
        rule_inputs.list_study_pages,
    output:
        touch(f"{TARGET_STAMPS}/studies/{{target}}"),
    localrule: True
