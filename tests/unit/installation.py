from inferfleet.model.api.settings import Settings

US, EU, AP = "us-east-1", "eu-west-1", "ap-northeast-1"
GATEWAY = {"name": "inference", "namespace": "gateway", "controller": "generic", "url": "https://models.example.com"}


def settings(**changes):
    clusters = {
        US: {"name": "us", "gateways": [GATEWAY], "model_claim": "models"},
        EU: {"name": "eu", "nodes": "karpenter", "gateways": [GATEWAY | {"controller": "alb"}]},
        AP: {"name": "ap", "nodes": "managed"},
    }
    return Settings.model_validate(
        {
            "installation": "test",
            "account": "111122223333",
            "home_region": US,
            "clusters": clusters,
            "allowed_namespaces": ["gco-inference", "team-b"],
            "allowed_service_accounts": ["model-reader"],
        }
        | changes
    )


def item(spec=None, **attributes):
    spec = {"image": "vllm/vllm-openai:v0.26.0"} | (spec or {})
    return {"endpoint_name": "llm", "target_regions": [US], "spec": spec} | attributes
