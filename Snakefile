from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/setup.smk"
include: "workflow/rules/stages.smk"
include: "workflow/rules/links.smk"


rule results:
    default_target: True
    input:
        "results/scaling_curve.html",


rule publish:
    input:
        f"{TARGET_STAMPS}/publish",


# `all`, and NAME_all for each study, such as `lifetime_all`.
for target in ["all", *(f"{study}_all" for study in study_config.studies)]:

    rule:
        name:
            target
        input:
            f"{TARGET_STAMPS}/studies/{target}",
