import os
import sys

from snakemake.settings.types import DeploymentMethod

from pipeline.stages.fork_server import start_fork_server
from pipeline.study.config import load_config
from pipeline.study.resources import ThreadPolicy
from pipeline.study.rule_inputs import STORE, TARGET_STAMPS, RuleInputs, exit_on_input_error

study_config = exit_on_input_error(load_config)(config, workflow.overwrite_configfiles or [])
rule_inputs = RuleInputs(study_config, workflow)

THREADS = ThreadPolicy(study_config.threads, workflow.resource_settings.cores or 1, rule_inputs.gpu_count)

DEPLOYMENT = workflow.deployment_settings.deployment_method
PYTHON = "python" if DeploymentMethod.CONDA in DEPLOYMENT else sys.executable

# For envs/pipeline.post-deploy.sh, which Snakemake runs from a copy.
os.environ.update(EXPERIENCE_TUNING_ROOT=os.path.normpath(workflow.current_basedir.join("../..").get_path_or_uri(secret_free=True)))


onstart:
    if workflow.local_exec and workflow.is_main_process and not DEPLOYMENT:
        start_fork_server()
