import json
import subprocess
import sys
from pathlib import Path

import pytest

from inferfleet.model.base import Json
from tests.infra.rig import AWAY, AWAY_ID, HOME, KEY, TOPICS, VARIANTS, WORKSPACE, Apps, Template, as_list

CONVERGING = ["intake", "observe", "resync", "step", "operate", "pin"]
TABLE = f"arn:aws:dynamodb:us-east-1:{HOME}:table"
ITEMS, STATE = f"{TABLE}/inferfleet-main-endpoints", f"{TABLE}/inferfleet-main-state"
LONG = "inferfleet-sixteen-letters1"


@pytest.fixture
def stacks(apps: Apps) -> list[Template]:
    found = [template for variant in VARIANTS for template in apps[variant].stacks.values()]
    assert len(found) == 8
    return found


def allowed(statements: list[Json], resource: str) -> set[str]:
    return {
        action.split(":")[1]
        for statement in statements
        if statement["Effect"] == "Allow" and resource in as_list(statement["Resource"])
        for action in as_list(statement["Action"])
    }


def granting(statements: list[Json], service: str) -> list[Json]:
    return [statement for statement in statements if as_list(statement["Action"])[0].startswith(f"{service}:")]


def is_networking(statement: Json) -> bool:
    return "ec2:CreateNetworkInterface" in statement["Action"]


def assert_only_own_records(statements: list[Json], table: str, region: str) -> None:
    own = {
        f"{partition}#{region}" for partition in ("observation", "fault", "analysis", "cluster", "errand", "scaling")
    }
    keys = {}
    for statement in granting(statements, "dynamodb"):
        assert statement["Resource"] == table
        for action in statement["Action"]:
            keys[action.split(":")[1]] = set(
                statement["Condition"]["ForAllValues:StringEquals"]["dynamodb:LeadingKeys"]
            )
    assert keys == {
        **dict.fromkeys(("GetItem", "BatchGetItem", "Query"), own | {f"assignment#{region}", "router#"}),
        **dict.fromkeys(("PutItem", "UpdateItem", "DeleteItem"), own),
    }


def alarm_on(template: Template, metric: str, value: Json) -> Json:
    (alarm,) = (
        alarm
        for alarm in template.all("CloudWatch::Alarm")
        if alarm["MetricName"] == metric and alarm["Dimensions"][0]["Value"] == value
    )
    return alarm


def assert_watched_queue(template: Template, arn: Json) -> None:
    alarm_on(template, "ApproximateNumberOfMessagesVisible", {"Fn::GetAtt": [arn["Fn::GetAtt"][0], "QueueName"]})


@pytest.mark.parametrize("variant", VARIANTS)
def test_cdk_nag_finds_nothing(apps: Apps, variant: str) -> None:
    report = json.loads((apps[variant].path / "validation-report.json").read_bytes())
    assert [violation for plugin in report["pluginReports"] for violation in plugin["violations"]] == []


def test_cfn_lint_finds_nothing(stacks: list[Template]) -> None:
    # W3005 is a DependsOn that a reference already implies; the CDK writes one for every function's role.
    command = [str(Path(sys.executable).with_name("cfn-lint")), "--ignore-checks", "W3005", "--template"]
    done = subprocess.run([*command, *(str(stack.path) for stack in stacks)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_stacks_are_named_by_region_and_share_no_references(apps: Apps, stacks: list[Template]) -> None:
    assert set(apps["sample"].stacks) == {
        "inferfleet-main-control-us-east-1",
        *(f"inferfleet-main-cluster-{region}" for region in ("us-east-1", "eu-west-1", "ap-northeast-1")),
    }
    for stack in stacks:
        for crossing in ("Fn::ImportValue", "Fn::GetStackOutput", '"Export"', "Custom::"):
            assert crossing not in stack.path.read_text()


def test_a_cluster_with_an_id_of_its_own_is_deployed_in_its_region(apps: Apps) -> None:
    assembly, cluster = apps["options"], apps["options"].cluster(AWAY_ID)
    stack = json.loads((assembly.path / "manifest.json").read_bytes())["artifacts"][f"{LONG}-cluster-{AWAY_ID}"]
    assert stack["environment"] == f"aws://{AWAY}/ap-northeast-1"
    assert cluster.follow(cluster.function("survey")["Role"])["RoleName"] == f"{LONG}-{AWAY_ID}-survey"
    assert [bucket["BucketName"] for bucket in cluster.all("S3::Bucket")] == [f"{LONG}-weights-{AWAY}-ap-northeast-1"]
    statements, there = cluster.statements("survey"), f"ap-northeast-1:{AWAY}"
    assert allowed(statements, f"arn:aws:eks:{there}:cluster/theirs") == {"DescribeCluster"}
    assert allowed(statements, f"arn:aws:lambda:{there}:function:{LONG}-survey") == {"InvokeFunction"}


def test_tables_outlive_the_stack(apps: Apps) -> None:
    tables = {
        table["Properties"]["TableName"]: table
        for table in apps["sample"].control.resources("DynamoDB::Table").values()
    }
    assert set(tables) == {"inferfleet-main-endpoints", "inferfleet-main-state"}
    for table in tables.values():
        assert table["DeletionPolicy"] == table["UpdateReplacePolicy"] == "Retain"
        assert table["Properties"]["DeletionProtectionEnabled"]
        assert table["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
        assert table["Properties"]["StreamSpecification"]["StreamViewType"] == "NEW_AND_OLD_IMAGES"
    assert tables["inferfleet-main-state"]["Properties"]["TimeToLiveSpecification"]["AttributeName"] == "expires"
    assert "TimeToLiveSpecification" not in tables["inferfleet-main-endpoints"]["Properties"]


def test_only_data_and_what_users_attach_to_outlives_its_stack(stacks: list[Template]) -> None:
    resources = [resource for stack in stacks for resource in stack.body["Resources"].values()]
    assert {r["Type"] for r in resources if r.get("DeletionPolicy", "").startswith("Retain")} == {
        "AWS::DynamoDB::Table",
        "AWS::S3::Bucket",
        "AWS::Events::EventBus",
        "AWS::IAM::ManagedPolicy",
    }


def test_existing_tables_are_used_and_not_created(apps: Apps) -> None:
    control = apps["options"].control
    assert control.all("DynamoDB::Table") == []
    streams = {mapping["EventSourceArn"] for mapping in control.all("Lambda::EventSourceMapping")}
    assert streams == {VARIANTS["options"][table]["stream_arn"] for table in ("endpoints_table", "state_table")}
    assert "UpdateItem" in allowed(control.statements("intake"), f"{TABLE}/their-items")


def test_every_function_runs_on_arm_and_its_logs_expire(stacks: list[Template]) -> None:
    for stack in stacks:
        for function in stack.all("Lambda::Function"):
            assert (function["Runtime"], function["Architectures"]) == ("python3.14", ["arm64"])
            assert stack.follow(function["LoggingConfig"]["LogGroup"])["RetentionInDays"] == 30


@pytest.mark.parametrize("handler", CONVERGING)
def test_control_functions_cannot_replace_an_item(apps: Apps, handler: str) -> None:
    more = {"resync": {"Scan"}, "operate": {"DescribeTable", "DescribeContinuousBackups"}}.get(handler, set())
    assert (
        allowed(apps["sample"].control.statements(handler), ITEMS)
        == {"GetItem", "BatchGetItem", "UpdateItem", "DeleteItem"} | more
    )


@pytest.mark.parametrize("handler", CONVERGING)
def test_control_functions_reach_every_queue(apps: Apps, handler: str) -> None:
    for where in (f"eu-west-1:{HOME}", f"ap-northeast-1:{AWAY}"):
        queue = f"arn:aws:sqs:{where}:{LONG}-reconcile.fifo"
        assert allowed(apps["options"].control.statements(handler), queue) == {"SendMessage"}


def test_announce_touches_no_table(apps: Apps) -> None:
    statements = apps["sample"].control.statements("announce")
    assert allowed(statements, ITEMS) == allowed(statements, STATE) == set()
    assert [statement["Action"] for statement in granting(statements, "events")] == ["events:PutEvents"]


@pytest.mark.parametrize("handler", ["reconcile", "survey"])
def test_a_cluster_touches_only_its_own_records(apps: Apps, handler: str) -> None:
    for region in VARIANTS["sample"]["clusters"]:
        assert_only_own_records(apps["sample"].cluster(region).statements(handler), STATE, region)


def test_wildcards_are_only_where_aws_offers_nothing_narrower(stacks: list[Template]) -> None:
    for stack in stacks:
        attached = [policy for role in stack.all("IAM::Role") for policy in role.get("ManagedPolicyArns", [])]
        assert all(policy.keys() == {"Ref"} for policy in attached), "none of AWS's own, which are broad"
        statements = [each for policy in stack.all("IAM::Policy") for each in policy["PolicyDocument"]["Statement"]]
        assert not any("*" in action for statement in statements for action in as_list(statement["Action"]))
        in_vpc = any("VpcConfig" in function for function in stack.all("Lambda::Function"))
        others = [each for each in statements if not (in_vpc and is_networking(each))]
        balancers = {"DescribeListeners", "DescribeRules", "DescribeTargetGroups", "DescribeTargetHealth"}
        catalogue = {
            "DescribeInstanceTypes",
            "DescribeInstanceTypeOfferings",
            "DescribeSpotPriceHistory",
            "GetProducts",
        }
        assert allowed(others, "*") <= {
            "SendTaskSuccess",
            "SendTaskHeartbeat",
            "ListEventSourceMappings",
            *catalogue,
            *balancers,
        }


def test_writers_get_items_and_operators_may_also_read_state(apps: Apps) -> None:
    control = apps["sample"].control
    writer, operator = (
        control.follow(control.body["Outputs"][name]["Value"])["PolicyDocument"]["Statement"]
        for name in ("WriterPolicy", "OperatorPolicy")
    )
    assert [statement["Resource"] for statement in writer] == [ITEMS]
    assert {"PutItem", "UpdateItem", "DeleteItem", "GetItem", "Scan"} <= allowed(writer, ITEMS)
    assert allowed(operator, ITEMS) == allowed(writer, ITEMS)
    assert allowed(operator, STATE) == {"GetItem", "BatchGetItem", "Query"}


def test_a_cluster_in_another_account_goes_through_one_role_at_home(apps: Apps) -> None:
    control, cluster = apps["options"].control, apps["options"].cluster(AWAY_ID)
    (role,) = (role for role in control.all("IAM::Role") if role.get("RoleName", "").endswith("-home"))
    (trust,) = role["AssumeRolePolicyDocument"]["Statement"]
    assert f":{AWAY}:root" in json.dumps(trust["Principal"])
    assert trust["Condition"]["ArnEquals"]["aws:PrincipalArn"] == [
        f"arn:aws:iam::{AWAY}:role/{cluster.follow(cluster.function(handler)['Role'])['RoleName']}"
        for handler in ("reconcile", "survey")
    ]
    (policy,) = role["Policies"]
    assert_only_own_records(policy["PolicyDocument"]["Statement"], f"{TABLE}/their-state", AWAY_ID)
    for handler in ("reconcile", "survey"):
        assert granting(cluster.statements(handler), "dynamodb") == []
        assert allowed(cluster.statements(handler), f"arn:aws:iam::{HOME}:role/{role['RoleName']}") == {"AssumeRole"}


def test_a_queue_in_another_account_admits_only_the_control_functions(apps: Apps) -> None:
    control, cluster = apps["options"].control, apps["options"].cluster(AWAY_ID)
    statements = [each for policy in cluster.all("SQS::QueuePolicy") for each in policy["PolicyDocument"]["Statement"]]
    (admitted,) = (each for each in statements if each["Effect"] == "Allow" and "AWS" in each["Principal"])
    assert admitted["Action"] == "sqs:SendMessage"
    assert admitted["Condition"]["ArnEquals"]["aws:PrincipalArn"] == [
        f"arn:aws:iam::{HOME}:role/{control.follow(control.function(handler)['Role'])['RoleName']}"
        for handler in CONVERGING
    ]


@pytest.mark.parametrize("handler", ["reconcile", "survey"])
def test_a_private_cluster_with_access_managed_elsewhere(apps: Apps, handler: str) -> None:
    cluster = apps["options"].cluster("eu-west-1")
    assert cluster.function(handler)["VpcConfig"]["SubnetIds"] == ["subnet-0123456789abcdef0"]
    allow, deny = filter(is_networking, cluster.statements(handler))
    assert (deny["Effect"], deny["Action"]) == ("Deny", allow["Action"])
    assert granting(cluster.statements(handler), "eks") == cluster.all("EKS::AccessEntry") == []


def test_access_entries_give_each_function_its_own_group_and_no_policy(apps: Apps) -> None:
    cluster = apps["sample"].cluster("eu-west-1")
    assert cluster.all("EKS::AccessEntry") == [
        {
            "ClusterName": "inference-eu",
            "PrincipalArn": cluster.function(handler)["Role"],
            "KubernetesGroups": [f"inferfleet:main:{handler}"],
        }
        for handler in ("reconcile", "survey")
    ]
    assert allowed(cluster.statements("survey"), f"arn:aws:eks:eu-west-1:{HOME}:cluster/inference-eu")


def test_survey_reads_only_the_alarms_and_workspaces_that_settings_allow(apps: Apps) -> None:
    plain, given = (apps[variant].cluster("eu-west-1").statements("survey") for variant in ("sample", "options"))
    assert granting(plain, "cloudwatch") == granting(plain, "aps") == []
    assert [statement["Resource"] for statement in granting(given, "cloudwatch") + granting(given, "aps")] == [
        f"arn:aws:cloudwatch:eu-west-1:{HOME}:alarm:serving-*",
        [f"arn:aws:aps:{region}:{HOME}:workspace/{WORKSPACE}" for region in ("eu-west-1", "us-west-2")],
    ]


def test_only_the_intended_loops_are_exempt_from_loop_detection(apps: Apps) -> None:
    functions = [function for stack in apps["sample"].stacks.values() for function in stack.all("Lambda::Function")]
    exempt = {function["FunctionName"] for function in functions if function.get("RecursiveLoop") == "Allow"}
    assert exempt == {"inferfleet-main-reconcile", "inferfleet-main-survey", "inferfleet-main-pin"}


def test_streams_alarm_and_all_but_the_announcements_give_up_in_bounded_time(apps: Apps) -> None:
    control = apps["sample"].control
    mappings = control.all("Lambda::EventSourceMapping")
    assert len(mappings) == 3
    for mapping in mappings:
        assert mapping["StartingPosition"] == "TRIM_HORIZON"
        assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert mapping["BisectBatchOnFunctionError"]
        retries, lossless = (
            mapping["MaximumRetryAttempts"],
            control.follow(mapping["FunctionName"]) == control.function("announce"),
        )
        assert retries == -1 if lossless else 0 < retries <= 10
        # A reinstall reads a day of old records, which must raise neither the failure queue's alarm nor that of lag.
        assert mapping["MaximumRecordAgeInSeconds"] == -1
        assert_watched_queue(control, mapping["DestinationConfig"]["OnFailure"]["Destination"])
        assert alarm_on(control, "IteratorAge", mapping["FunctionName"])["EvaluationPeriods"] > 2


def test_a_queue_has_dead_letters_and_alarms(apps: Apps) -> None:
    cluster = apps["sample"].cluster("eu-west-1")
    (mapping,) = cluster.all("Lambda::EventSourceMapping")
    queue = cluster.follow(mapping["EventSourceArn"])
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert queue["FifoQueue"]
    assert cluster.follow(queue["RedrivePolicy"]["deadLetterTargetArn"])["FifoQueue"]
    assert queue["VisibilityTimeout"] > cluster.function("reconcile")["Timeout"]
    assert_watched_queue(cluster, queue["RedrivePolicy"]["deadLetterTargetArn"])
    name = {"Fn::GetAtt": [mapping["EventSourceArn"]["Fn::GetAtt"][0], "QueueName"]}
    alarm_on(cluster, "ApproximateAgeOfOldestMessage", name)


def test_a_rule_reports_both_failed_delivery_and_a_failed_function(stacks: list[Template]) -> None:
    for stack in stacks:
        configs = stack.all("Lambda::EventInvokeConfig")
        for calls in configs:
            assert_watched_queue(stack, calls["DestinationConfig"]["OnFailure"]["Destination"])
        assert stack.all("Events::Rule")
        for rule in stack.all("Events::Rule"):
            (target,) = rule["Targets"]
            assert stack.follow(target["Arn"]) in [stack.follow(calls["FunctionName"]) for calls in configs]
            assert_watched_queue(stack, target["DeadLetterConfig"]["Arn"])


@pytest.mark.parametrize(("variant", "rate", "period"), [("sample", "1 minute", 60), ("options", "10 minutes", 600)])
def test_schedules_and_their_alarm_follow_the_sweep(apps: Apps, variant: str, rate: str, period: int) -> None:
    control = apps[variant].control
    for stack, event in ((control, {}), (apps[variant].cluster("eu-west-1"), {"sweep": True})):
        (rule,) = (rule for rule in stack.all("Events::Rule") if "minute" in rule.get("ScheduleExpression", ""))
        assert (rule["ScheduleExpression"], json.loads(rule["Targets"][0]["Input"])) == (f"rate({rate})", event)
    stopped = alarm_on(control, "StaleClusters", VARIANTS[variant]["installation"])
    assert (stopped["Period"], stopped["TreatMissingData"], stopped["Threshold"]) == (period, "breaching", 0)
    assert alarm_on(control, "MissingItems", VARIANTS[variant]["installation"])["Threshold"] == 0


def test_alarms_notify_the_existing_topics_of_their_region(apps: Apps) -> None:
    control = apps["options"].control
    assert {tuple(alarm["AlarmActions"]) for alarm in control.all("CloudWatch::Alarm")} == {tuple(TOPICS)}
    assert (control.all("SNS::Topic"), control.all("SNS::TopicPolicy")) == ([], [])


def test_every_role_has_the_boundary_of_its_own_account_and_every_resource_the_tags(apps: Apps) -> None:
    tags = [{"Key": "cost-centre", "Value": "4711"}, {"Key": "team", "Value": "ML platform"}]
    for name, stack in apps["options"].stacks.items():
        boundary = f"arn:aws:iam::{AWAY if AWAY_ID in name else HOME}:policy/company/workloads"
        assert {role["PermissionsBoundary"] for role in stack.all("IAM::Role")} == {boundary}
        kinds = ("IAM::Role", "Lambda::Function", "Logs::LogGroup", "SQS::Queue", "S3::Bucket", "CloudWatch::Alarm")
        assert all(one["Tags"] == tags for kind in kinds for one in stack.all(kind))
        manifest = json.loads((apps["options"].path / "manifest.json").read_bytes())
        assert manifest["artifacts"][name]["properties"]["tags"] == {one["Key"]: one["Value"] for one in tags}


def test_reconcile_leaves_room_for_the_other_functions_and_stays_active_in_a_vpc(apps: Apps) -> None:
    for variant, inputs in (("sample", []), ("options", [("rate(1 day)", {"Records": []})])):
        stack = apps[variant].cluster("eu-west-1")
        assert stack.all("Lambda::EventSourceMapping")[0]["ScalingConfig"] == {"MaximumConcurrency": 4}
        assert [
            (rule["ScheduleExpression"], json.loads(rule["Targets"][0]["Input"]))
            for rule in stack.all("Events::Rule")
            if stack.follow(rule["Targets"][0]["Arn"]) == stack.function("reconcile")
        ] == inputs


def test_every_other_alarm_can_publish_to_the_topic_of_its_own_stack(apps: Apps, stacks: list[Template]) -> None:
    for stack in (one for one in stacks if one != apps["options"].control):
        ((topic_id, topic),) = stack.resources("SNS::Topic").items()
        assert "KmsMasterKeyId" not in topic["Properties"]
        (policy,) = stack.all("SNS::TopicPolicy")
        (grant,) = (each for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Allow")
        assert (grant["Principal"], grant["Action"]) == ({"Service": "cloudwatch.amazonaws.com"}, "sns:Publish")
        source = json.dumps(grant["Condition"]["ArnLike"]["aws:SourceArn"])
        prefix = source.partition(":alarm:")[2].partition("*")[0]
        assert prefix
        for alarm in stack.all("CloudWatch::Alarm"):
            assert alarm["AlarmActions"] == [{"Ref": topic_id}]
            assert alarm["AlarmName"].startswith(prefix)


def test_three_regions_of_alarms_cost_at_most_two_dollars(apps: Apps) -> None:
    assert sum(len(stack.all("CloudWatch::Alarm")) for stack in apps["sample"].stacks.values()) * 0.10 <= 2


@pytest.mark.parametrize("handler", ["reconcile", "survey"])
def test_either_cluster_function_can_start_a_survey(apps: Apps, handler: str) -> None:
    statements = apps["sample"].cluster("eu-west-1").statements(handler)
    assert allowed(statements, f"arn:aws:lambda:eu-west-1:{HOME}:function:inferfleet-main-survey") == {"InvokeFunction"}


def test_weights_are_reached_across_accounts_and_through_their_key(apps: Apps) -> None:
    control, cluster = apps["options"].control, apps["options"].cluster(AWAY_ID)
    operator, pods = (
        stack.follow(stack.body["Outputs"][name]["Value"])["PolicyDocument"]["Statement"]
        for stack, name in ((control, "OperatorPolicy"), (cluster, "WeightsPolicy"))
    )
    for statements in (operator, pods, control.statements("pin")):
        assert allowed(statements, "arn:aws:s3:::models/*") == {"GetObject", "GetObjectVersion"}
        assert allowed(statements, KEY) == {"Decrypt"}
    (policy,) = cluster.all("S3::BucketPolicy")
    granted = [each for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Allow"]
    assert [f":{HOME}:root" in json.dumps(each["Principal"]) for each in granted] == [True, True]


def test_the_domain_leads_to_the_nearest_region_and_there_to_a_cluster_whose_router_answers(apps: Apps) -> None:
    control, found = apps["options"].control, {}
    for record in control.all("Route53::RecordSet"):
        check, (host,) = control.follow(record["HealthCheckId"])["HealthCheckConfig"], record["ResourceRecords"]
        assert record["HostedZoneName"] == "example.com."
        if check["Type"] == "CALCULATED":
            assert (len(check["ChildHealthChecks"]), check["HealthThreshold"]) == (2, 1)
        else:
            assert (check["FullyQualifiedDomainName"], check["ResourcePath"]) == (host, "/.inferfleet/health")
        found[host] = (record["Name"], record.get("Region") or record["Weight"], check["Type"], check.get("Port"))
    assert found == {
        "ap.example.com": ("api.example.com.", "ap-northeast-1", "HTTP", 8080),
        "eu-west-1.api.example.com": ("api.example.com.", "eu-west-1", "CALCULATED", None),
        "eu.example.com": ("eu-west-1.api.example.com.", 1, "HTTPS", 443),
        "green.example.com": ("eu-west-1.api.example.com.", 1, "HTTPS", 443),
    }
    assert apps["sample"].control.all("Route53::RecordSet") == []


def test_the_stacks_of_one_region_take_no_name_twice(apps: Apps) -> None:
    keys = (
        "FunctionName",
        "QueueName",
        "TopicName",
        "AlarmName",
        "LogGroupName",
        "RoleName",
        "BucketName",
        "LayerName",
    )
    names = [
        (key, name)
        for stack_name, stack in apps["options"].stacks.items()
        if "eu-west-1" in stack_name
        for resource in stack.body["Resources"].values()
        for key in keys
        if isinstance(name := resource.get("Properties", {}).get(key), str)
    ]
    assert len(names) == len(set(names))
    assert [key for key, _ in names].count("FunctionName") == 4
    assert [key for key, _ in names].count("BucketName") == 1


def test_a_destroy_ends_waiting_executions_within_minutes_and_no_resync_sees_that(apps: Apps) -> None:
    control = apps["sample"].control
    ((id, machine),) = control.resources("StepFunctions::StateMachine").items()
    assert json.loads(machine["Properties"]["DefinitionString"])["States"]["Step"]["HeartbeatSeconds"] == 240
    (resync,) = (
        one for one in control.resources("Lambda::Function").values() if one["Properties"] == control.function("resync")
    )
    assert id in resync["DependsOn"]


def test_the_routers_pods_can_only_send_to_their_queue(apps: Apps) -> None:
    stack = apps["sample"].stacks["inferfleet-main-cluster-eu-west-1"]
    (identity,) = (one for one in stack.all("EKS::PodIdentityAssociation") if one["ServiceAccount"] == "router")
    role = stack.follow(identity["RoleArn"])
    (statement,) = (
        one for arn in role["ManagedPolicyArns"] for one in stack.follow(arn)["PolicyDocument"]["Statement"]
    )
    assert (identity["Namespace"], statement["Action"]) == ("inferfleet-main", "sqs:SendMessage")
    assert stack.follow(statement["Resource"])["FifoQueue"]
