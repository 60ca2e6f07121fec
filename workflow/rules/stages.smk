# One rule per stage. Each job writes one entry of the result store; pipeline.study plans their inputs.
from pipeline.stages.versions import STAGES
from pipeline.study.checks import MODEL_RULES

for stage in STAGES:
    uses_model = stage in MODEL_RULES

    rule:
        name:
            stage
        input:
            rule_inputs.get_stage_inputs(stage),
        output:
            marker=f"{STORE}/{stage}/{{fingerprint,[0-9a-f]+}}/{{name}}.done",
        log:
            f"logs/.store/{stage}/{{fingerprint}}/{{name}}.log",
        localrule: not uses_model and stage != "export"
        priority: int(stage == "check_data")
        params:
            # As a function of the output, it is no rerun trigger.
            python=lambda wildcards, output: PYTHON,
        threads: THREADS.reserved_count if uses_model else 1
        resources:
            gpu=rule_inputs.get_gpu_count(stage),
            torch_threads=THREADS.count_torch_threads if uses_model else 0,
        conda:
            "../envs/pipeline.yaml"
        shell:
            "{params.python:q} -P -m pipeline.stages {output.marker:q} --log {log:q}"
            " --gpu-count {resources.gpu} --thread-count {resources.torch_threads}"
