// Test tooling: hands the objects on standard input to the library that Flux applies with.
//
//	driver KUBECONFIG apply|force|wait|prune|status|decode
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	helm "github.com/fluxcd/helm-controller/api/v2"
	kustomize "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	"github.com/fluxcd/pkg/ssa/utils"
	source "github.com/fluxcd/source-controller/api/v1"
	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const group = "kustomize.toolkit.fluxcd.io"

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	kubeconfig, verb := os.Args[1], os.Args[2]
	objects := must(utils.ReadObjects(os.Stdin))
	switch verb {
	case "decode": // into the types of Flux and prometheus-operator; an unknown field is an error
		scheme := runtime.NewScheme()
		types := runtime.NewSchemeBuilder(
			helm.AddToScheme, kustomize.AddToScheme, source.AddToScheme, monitoring.AddToScheme)
		check(types.AddToScheme(scheme))
		for _, object := range objects {
			typed := must(scheme.New(object.GroupVersionKind()))
			converter := runtime.DefaultUnstructuredConverter
			check(converter.FromUnstructuredWithValidation(object.Object, typed, true))
			fmt.Println(object.GetKind())
		}
		return
	case "status":
		for _, object := range objects {
			fmt.Println(must(status.Compute(object)).Status)
		}
		return
	}

	config := must(clientcmd.RESTConfigFromKubeConfig(must(os.ReadFile(kubeconfig))))
	cluster := must(client.New(config, client.Options{}))
	poller := polling.NewStatusPoller(cluster, cluster.RESTMapper(), polling.Options{})
	owner := ssa.Owner{Field: "kustomize-controller", Group: group}
	manager := ssa.NewResourceManager(cluster, poller, owner)
	check(normalize.UnstructuredList(objects))
	manager.SetOwnerLabels(objects, "test", "flux-system")

	switch verb {
	case "apply", "force":
		options := ssa.DefaultApplyOptions()
		options.Force = verb == "force"
		// As kustomize-controller does. The name is a prefix.
		options.Cleanup.FieldManagers = []ssa.FieldManager{{Name: "kubectl", OperationType: "Update"}}
		fmt.Println(must(manager.ApplyAllStaged(context.Background(), objects, options)))
	case "wait":
		options := ssa.WaitOptions{Interval: time.Second / 4, Timeout: 2 * time.Minute, FailFast: true}
		check(manager.Wait(objects, options))
	case "prune":
		options := ssa.DefaultDeleteOptions()
		options.Exclusions = map[string]string{group + "/prune": "disabled"}
		fmt.Println(must(manager.DeleteAll(context.Background(), objects, options)))
	default:
		check(fmt.Errorf("no such verb: %s", verb))
	}
}
